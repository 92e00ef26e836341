// Package login is the client's end of signing in to a cell with a browser.
//
// Invariants: it talks only to the cell that was named, whatever that cell's
// metadata says, and follows no redirect. It takes a code only from the browser
// that it sent, on a loopback port of its own.
package login

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/oauth2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/oauth"
	"github.com/ciresk/ciresk/frontend/route"
)

const (
	requestTimeout = 15 * time.Second
	personTimeout  = 10 * time.Minute
)

func httpClient() *http.Client {
	return &http.Client{Timeout: requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// InBrowser signs in to the cell, whose URL has passed client.CheckURL. Show is given the page that the person must open.
func InBrowser(ctx context.Context, cell string, show func(page string)) (connect.Credentials, error) {
	var none connect.Credentials
	var server oauth.Metadata
	if err := exchange(ctx, http.MethodGet, cell+oauth.MetadataPath, "", nil, &server); err != nil {
		return none, err
	}
	if server.Issuer != cell {
		return none, api.Errorf(api.CodeUsage, "the cell at %s goes by %.200q; if you trust that address, give it to `ciresk login`", cell, server.Issuer)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return none, api.Errorf(api.CodeUnavailable, "listen for the browser: %v; use `ciresk login --with-token` instead", err)
	}
	defer listener.Close()

	registration := oauth.Registration{Name: "ciresk", Redirects: []string{"http://" + listener.Addr().String() + "/callback"}}
	request, err := json.Marshal(registration)
	if err != nil {
		return none, err
	}
	if err := exchange(ctx, http.MethodPost, cell+oauth.RegisterPath, route.TypeJSON, request, &registration); err != nil {
		return none, err
	}
	config := oauth2.Config{
		ClientID: registration.ClientID, RedirectURL: "http://" + listener.Addr().String() + "/callback",
		Endpoint: oauth2.Endpoint{AuthURL: cell + oauth.AuthorizePath, TokenURL: cell + oauth.TokenPath, AuthStyle: oauth2.AuthStyleInParams},
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	resource := oauth2.SetAuthURLParam("resource", cell+oauth.APIResource)
	code, err := awaitCode(ctx, listener, cell, state, func() { show(config.AuthCodeURL(state, resource, oauth2.S256ChallengeOption(verifier))) })
	if err != nil {
		return none, err
	}
	token, err := config.Exchange(context.WithValue(ctx, oauth2.HTTPClient, httpClient()), code, resource, oauth2.VerifierOption(verifier))
	if err != nil {
		return none, api.Errorf(api.CodeUnauthenticated, "sign in to %s: %v; run `ciresk login` again", cell, err)
	}
	return connect.Credentials{Token: token.AccessToken, RefreshToken: token.RefreshToken, TokenURL: config.Endpoint.TokenURL, ClientID: config.ClientID}, nil
}

func awaitCode(ctx context.Context, listener net.Listener, issuer, state string, show func()) (string, error) {
	answers := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: requestTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if query.Get("state") != state || query.Get("iss") != issuer {
			http.Error(w, "This is not the sign-in that ciresk is waiting for.", http.StatusBadRequest)
			return
		}
		const page = "You can close this tab and return to the terminal.\n"
		// With its length known and its bytes sent, the page survives the server's end.
		w.Header().Set("Content-Length", fmt.Sprint(len(page)))
		_, _ = io.WriteString(w, page)
		_ = http.NewResponseController(w).Flush()
		select {
		case answers <- query:
		default:
		}
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	defer serving.Wait()
	defer server.Close()

	show()
	select {
	case answer := <-answers:
		if answer.Get("code") == "" {
			return "", api.Errorf(api.CodeUnauthenticated, "the cell answered %.200q; run `ciresk login` to try again", answer.Get("error_description"))
		}
		return answer.Get("code"), nil
	case <-time.After(personTimeout):
		return "", api.Errorf(api.CodeTimedOut, "no one signed in within %s; on a machine without a browser, use `ciresk login --with-token`", personTimeout)
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Revoke ends a browser sign-in at the cell. A key is left as it is: others may use it too.
func Revoke(ctx context.Context, cell string, c connect.Credentials) error {
	if c.RefreshToken == "" {
		return nil
	}
	form := url.Values{"token": {c.RefreshToken}}.Encode()
	return exchange(ctx, http.MethodPost, cell+oauth.RevokePath, "application/x-www-form-urlencoded", []byte(form), nil)
}

func exchange(ctx context.Context, method, address, mediaType string, body []byte, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if mediaType != "" {
		request.Header.Set("Content-Type", mediaType)
	}
	response, err := httpClient().Do(request)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode/100 != 2 {
			err = fmt.Errorf("%s answered with status %d", address, response.StatusCode)
		} else if answer != nil {
			err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(answer)
		}
	}
	if err != nil {
		return api.Errorf(api.CodeUnavailable, "cannot reach the cell: %s; check that it is running and that its address is right", err)
	}
	return nil
}
