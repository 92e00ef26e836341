package egress

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 512 // on each listener; more wait their turn
	maxRefusals    = 20
)

// A Proxy serves CONNECT and plain HTTP through a Dialer.
type Proxy struct {
	dialer    *Dialer
	transport *transport
	server    *http.Server
	ctx       context.Context
	cancel    context.CancelFunc

	mu       sync.Mutex
	refusals []*RefusedError
	running  sync.WaitGroup // added to under mu, and only until ctx ends
}

// Serve starts a proxy, which owns the listener.
func Serve(l net.Listener, d *Dialer) *Proxy {
	p := &Proxy{dialer: d, transport: d.transport()}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	quiet := log.New(io.Discard, "", 0)
	plain := &httputil.ReverseProxy{
		// The name that was checked is the one that the server hears.
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport: p.transport, ErrorLog: quiet, FlushInterval: -1,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { p.fail(w, err) },
	}
	p.server = &http.Server{
		ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 64 << 10, ErrorLog: quiet,
		BaseContext: func(net.Listener) context.Context { return p.ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !p.enter() {
				return
			}
			defer p.running.Done()
			switch {
			case r.Method == http.MethodConnect:
				p.connect(w, r)
			case r.URL.IsAbs():
				plain.ServeHTTP(w, r)
			default:
				http.Error(w, "ciresk: this is a proxy; send CONNECT or an absolute URL", http.StatusBadRequest)
			}
		}),
	}
	p.running.Go(func() { _ = p.server.Serve(netutil.LimitListener(l, maxConnections)) })
	return p
}

func (p *Proxy) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.running.Add(1)
	return true
}

// Forward passes each connection on to address, if the policy allows. The proxy owns the listener.
func (p *Proxy) Forward(l net.Listener, address string) {
	l = netutil.LimitListener(l, maxConnections)
	context.AfterFunc(p.ctx, func() { l.Close() })
	p.running.Go(func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() {
				defer near.Close()
				if far, err := p.dialer.DialContext(p.ctx, "tcp", address); err != nil {
					p.record(err)
				} else {
					p.splice(near, near, far)
				}
			})
		}
	})
}

func (p *Proxy) connect(w http.ResponseWriter, r *http.Request) {
	far, err := p.dialer.DialContext(p.ctx, "tcp", r.Host)
	if err != nil {
		p.fail(w, err)
		return
	}
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		far.Close()
		return
	}
	defer near.Close()
	_, _ = io.WriteString(near, "HTTP/1.1 200 Connection established\r\n\r\n")
	p.splice(near, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), near), far)
}

// splice copies both ways until the server is done, and closes far.
func (p *Proxy) splice(near net.Conn, fromNear io.Reader, far net.Conn) {
	closeBoth := func() { near.Close(); far.Close() }
	defer context.AfterFunc(p.ctx, closeBoth)()
	var sending sync.WaitGroup
	sending.Go(func() {
		_, _ = io.Copy(far, fromNear)
		_ = closeWrite(far)
	})
	_, _ = io.Copy(near, far)
	closeBoth()
	sending.Wait()
}

func (p *Proxy) fail(w http.ResponseWriter, err error) {
	code := http.StatusBadGateway
	if p.record(err) {
		code = http.StatusForbidden
	}
	http.Error(w, "ciresk: "+err.Error(), code)
}

func (p *Proxy) record(err error) (refused bool) {
	refusal, refused := errors.AsType[*RefusedError](err)
	p.mu.Lock()
	defer p.mu.Unlock()
	if refused && len(refusal.Host) <= 253 && len(p.refusals) < maxRefusals &&
		!slices.ContainsFunc(p.refusals, func(r *RefusedError) bool { return r.Name() == refusal.Name() }) {
		p.refusals = append(p.refusals, refusal)
	}
	return refused
}

// TakeRefusals returns the first hosts that were refused since the last call.
func (p *Proxy) TakeRefusals() []*RefusedError {
	p.mu.Lock()
	defer p.mu.Unlock()
	refusals := p.refusals
	p.refusals = nil
	return refusals
}

// Close ends every connection and waits for them.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.server.Close()
	p.running.Wait()
	p.transport.CloseIdleConnections()
}

// Environ returns the variables that point clients at a proxy on HOST:PORT.
func Environ(address string) []string {
	const direct = "localhost,.localhost,127.0.0.1,0.0.0.0,::1"
	host, port := splitHost(address)
	url := "http://" + address
	java := "-Dhttp.proxyHost=" + host + " -Dhttp.proxyPort=" + port + " -Dhttps.proxyHost=" + host + " -Dhttps.proxyPort=" + port
	return []string{
		"HTTP_PROXY=" + url, "HTTPS_PROXY=" + url, "http_proxy=" + url, "https_proxy=" + url, "NO_PROXY=" + direct, "no_proxy=" + direct,
		"NODE_USE_ENV_PROXY=1", "YARN_HTTP_PROXY=" + url, "YARN_HTTPS_PROXY=" + url,
		"GRADLE_OPTS=" + java, "MAVEN_OPTS=" + java + " -Daether.connector.http.useSystemProperties=true",
	}
}
