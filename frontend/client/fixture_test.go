package client_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth/authtest"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/httpapi"
)

// heldJobs has one job, which runs until the test ends it.
type heldJobs struct {
	httpapi.Jobs
	end chan struct{}

	mu         sync.Mutex
	requestIDs []string
}

func job(state api.State) api.Reply[api.Summary] {
	return api.Reply[api.Summary]{Data: api.Summary{Job: api.Job{ID: "j1", State: state}, Verdict: state}}
}

func (j *heldJobs) Submit(_ context.Context, req api.SubmitRequest) (api.Reply[api.Summary], error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.requestIDs = append(j.requestIDs, req.RequestID)
	reply := job(api.Running)
	reply.Data.Deduplicated = true
	return reply, nil
}

func (j *heldJobs) Wait(ctx context.Context, _ api.JobRequest, _ func(api.Summary)) (api.Reply[api.Summary], error) {
	select {
	case <-j.end:
		return job(api.Failed), nil
	case <-ctx.Done():
		return api.Reply[api.Summary]{}, ctx.Err()
	}
}

func (j *heldJobs) Budget(context.Context, api.BudgetRequest) (api.Reply[api.BudgetReport], error) {
	return api.Reply[api.BudgetReport]{Data: api.BudgetReport{Budget: api.Budget{Day: api.Allowance{Used: 7}}}}, nil
}

// A cell is the real API, keys and store, with jobs that the test controls.
type cell struct {
	authtest.Store
	jobs    *heldJobs
	handler http.Handler
	server  *httptest.Server

	requests, sent atomic.Int64
	// cutAfter, if above 0, ends the next connection that has delivered as many bytes.
	cutAfter atomic.Int64
}

func unstartedCell(t testing.TB) *cell {
	blobs, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { blobs.Close() })
	c := &cell{Store: authtest.Open(t), jobs: &heldJobs{end: make(chan struct{})}}
	mux := http.NewServeMux()
	httpapi.New(mux, httpapi.Options{Jobs: c.jobs, Auth: c.Store.Store, Storage: blobs})
	c.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.requests.Add(1)
		mux.ServeHTTP(w, r)
	})
	return c
}

func newCell(t testing.TB) *cell {
	c := unstartedCell(t)
	c.start(t)
	return c
}

func (c *cell) start(t testing.TB) {
	c.server = httptest.NewServer(c.handler)
	t.Cleanup(c.server.Close)
}

func (c *cell) crash() {
	c.server.Listener.Close()
	c.server.CloseClientConnections()
}

// client believes that the cell is at url.
func (c *cell) client(t testing.TB, url string) *client.Client {
	cl := client.New(url, authtest.AdminToken)
	cl.AllowCleartext, cl.Transport.Proxy = true, nil
	cl.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, c.server.Listener.Addr().String())
		if err != nil {
			return nil, err
		}
		return &meteredConn{Conn: conn, cell: c}, nil
	}
	t.Cleanup(cl.Close)
	return cl
}

type meteredConn struct {
	net.Conn
	cell  *cell
	moved atomic.Int64
}

func (m *meteredConn) count(n int) {
	if limit := m.cell.cutAfter.Load(); limit > 0 && m.moved.Add(int64(n)) >= limit && m.cell.cutAfter.Swap(0) > 0 {
		m.Close()
	}
}

func (m *meteredConn) Write(p []byte) (int, error) {
	m.cell.sent.Add(int64(len(p)))
	m.count(len(p))
	return m.Conn.Write(p)
}

func (m *meteredConn) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	m.count(n)
	return n, err
}

// A pipes is a listener for a fake clock, which a real socket would keep from advancing.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error {
	close(p)
	return nil
}

func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func overPipes(t *testing.T, handler http.Handler) *client.Client {
	listener, server := make(pipes), &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	cl := client.New("http://localhost", authtest.AdminToken)
	cl.Transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}
	t.Cleanup(func() { server.Close() })
	return cl
}
