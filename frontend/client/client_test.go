package client_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth/authtest"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/route"
)

func wantError(t *testing.T, err error, code api.Code, text string) {
	t.Helper()
	if err == nil || api.AsError(err).Code != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

func TestBlobsSubmissionAndWaitAreOneRequest(t *testing.T) {
	c := newCell(t)
	cl, edit := c.client(t, c.server.URL), cas.NewBlob([]byte("an edit"))
	// The job ends only once the client has heard of it, so a buffered stream would hang.
	reply, err := cl.SubmitWith(t.Context(), api.SubmitRequest{Kind: "check"}, []cas.Blob{edit}, true, func(api.Summary) { close(c.jobs.end) })
	if err != nil || reply.Data.Verdict != api.Failed || !reply.Data.Deduplicated || reply.Budget.Day.Used != 7 || c.requests.Load() != 1 {
		t.Fatalf("got %+v, %v in %d requests", reply, err, c.requests.Load())
	}
	if missing, err := cl.Blobs().Missing(t.Context(), []cas.Digest{edit.Digest}); err != nil || len(missing) > 0 {
		t.Fatalf("the blob was not stored: %v, %v", missing, err)
	}
}

func TestWaitResendsTheSameRequestToARevivedCell(t *testing.T) {
	c := newCell(t)
	cl := client.New(c.server.URL, authtest.AdminToken)
	defer cl.Close()
	cl.Revive = func(context.Context) (string, error) {
		c.start(t)
		return c.server.URL, nil
	}
	steps := []func(){c.crash, func() { close(c.jobs.end) }}
	reply, err := cl.SubmitWith(t.Context(), api.SubmitRequest{Kind: "check"}, nil, true, func(api.Summary) {
		steps[0]()
		steps = steps[1:]
	})
	if ids := c.jobs.requestIDs; err != nil || reply.Data.Verdict != api.Failed || len(ids) != 2 || ids[0] == "" || ids[0] != ids[1] {
		t.Fatalf("got %+v, %v after requests %q", reply.Data, err, ids)
	}
}

func TestRevocationEndsAWaitAndRefusesAnUpload(t *testing.T) {
	c := newCell(t)
	key := c.Key(t, api.CreateKeyRequest{})
	cl := client.New(c.server.URL, key.Token)
	defer cl.Close()
	_, err := cl.SubmitWith(t.Context(), api.SubmitRequest{}, nil, true, func(api.Summary) { c.Revoke(t, key) })
	wantError(t, err, api.CodeUnauthenticated, "revoked")
	large := cas.NewBlob(make([]byte, 32<<20))
	wantError(t, cl.Blobs().Put(t.Context(), large), api.CodeUnauthenticated, "revoked")

	cl.Refresh = func(context.Context, string) (string, error) { return authtest.AdminToken, nil }
	if err := cl.Blobs().Write(t.Context(), large.Digest, bytes.NewReader(large.Data)); err != nil {
		t.Fatalf("with a renewed token: %v", err)
	}
}

func TestKeepAlivesCarryALongSilentWait(t *testing.T) {
	c := unstartedCell(t)
	synctest.Test(t, func(t *testing.T) {
		c.jobs.end = make(chan struct{})
		time.AfterFunc(time.Hour, func() { close(c.jobs.end) })
		reply, err := overPipes(t, c.handler).SubmitWith(t.Context(), api.SubmitRequest{}, nil, true, nil)
		if err != nil || reply.Data.Verdict != api.Failed || c.requests.Load() != 1 {
			t.Fatalf("got %+v, %v in %d requests", reply.Data, err, c.requests.Load())
		}
	})
}

func TestEveryKindOfTroubleEndsInBoundedTime(t *testing.T) {
	asCell := func(w http.ResponseWriter, text string) {
		w.Header().Set(route.RequestIDHeader, "1")
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
	}
	const passing = `{"event":{"verdict":"succeeded","state":"succeeded"}}` + "\n"
	for name, c := range map[string]struct {
		serve       http.HandlerFunc
		least, most time.Duration
	}{
		"hangs up on everyone": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 0, time.Second},
		"is a web site":        {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") }, 0, 0},
		"is a proxy alone":     {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, 0, 0},
		"never answers":        {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 0, time.Minute},
		"ends every stream":    {func(w http.ResponseWriter, _ *http.Request) { asCell(w, passing) }, time.Minute, 2 * time.Minute},
		"cuts its answer":      {func(w http.ResponseWriter, _ *http.Request) { asCell(w, `{"schema_version":1,"data":{}}`) }, time.Minute, 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				_, err := overPipes(t, c.serve).Wait(t.Context(), api.JobRequest{JobID: "j1"}, nil)
				wantError(t, err, api.CodeUnavailable, "CIRESK_CI_URL")
				if took := time.Since(start); took < c.least || took > c.most {
					t.Errorf("gave up after %v on the fake clock, want %v to %v", took, c.least, c.most)
				}
			})
		})
	}
}

func TestKeyCreationIsNeverResent(t *testing.T) {
	var requests atomic.Int32
	cl := overPipes(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		requests.Add(1)
		panic(http.ErrAbortHandler)
	}))
	_, err := cl.CreateKey(t.Context(), api.CreateKeyRequest{Name: "k"})
	if wantError(t, err, api.CodeUnavailable, "try again"); requests.Load() != 1 {
		t.Fatalf("sent %d times", requests.Load())
	}
}

func TestAnUntrustedCertificateNamesTheFix(t *testing.T) {
	cell := httptest.NewTLSServer(http.NotFoundHandler())
	defer cell.Close()
	_, err := client.New(cell.URL, "token").CreateKey(t.Context(), api.CreateKeyRequest{Name: "k"})
	wantError(t, err, api.CodeUnavailable, "SSL_CERT_FILE")
}

func TestTokenGoesOnlyWhereItShould(t *testing.T) {
	c := newCell(t)
	redirect := httptest.NewServer(http.RedirectHandler(c.server.URL+route.Prefix+"whoami", http.StatusTemporaryRedirect))
	defer redirect.Close()
	_, err := client.New(redirect.URL, authtest.AdminToken).WhoAmI(t.Context(), api.None{})
	wantError(t, err, api.CodeUnavailable, "never follows a redirect")

	for _, url := range []string{"http://cell.example", "http://localhost.example", "http://127.0.0.1.example"} {
		far := c.client(t, url)
		far.AllowCleartext = false
		_, err = far.WhoAmI(t.Context(), api.None{})
		wantError(t, err, api.CodeUsage, "CIRESK_CI_INSECURE")
	}
	if c.requests.Load() != 0 {
		t.Fatalf("%d requests arrived", c.requests.Load())
	}
}

func TestNewerCellIsRefused(t *testing.T) {
	_, err := overPipes(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(route.RequestIDHeader, "1")
		_, _ = io.WriteString(w, `{"schema_version":2,"data":[]}`+"\n")
	})).WhoAmI(t.Context(), api.None{})
	wantError(t, err, api.CodeUsage, "upgrade ciresk")
}
