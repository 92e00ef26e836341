package cli

import (
	"encoding/json"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/localcell"
)

// signInLifetime is how long Bazel may keep a token that came from a sign-in, which expires.
const signInLifetime = 2 * time.Minute

// credentialHelperCommand has the name that the protocol dictates: Bazel runs its helper with the one argument "get".
func credentialHelperCommand() *urfave.Command {
	return &urfave.Command{
		Name: "get", Usage: "Give Bazel the token of your cell, as its credential helper",
		Description: `Reads {"uri": ...} on standard input. Answers with a header only if that is your cell's address.

Examples:
  bazel build --credential_helper=127.0.0.1=ciresk --remote_executor=grpc://127.0.0.1:PORT //...`,
		Action: action(runCredentialHelper),
	}
}

type helperAnswer struct {
	Headers map[string][]string `json:"headers,omitempty"`
	Expires time.Time           `json:"expires,omitzero"`
}

func bearer(token string) helperAnswer {
	return helperAnswer{Headers: map[string][]string{"authorization": {"Bearer " + token}}}
}

func runCredentialHelper(c *call) error {
	var request struct {
		URI string `json:"uri"`
	}
	err := json.NewDecoder(io.LimitReader(c.Stdin, 1<<20)).Decode(&request)
	target, parseErr := url.Parse(request.URI)
	if err != nil || parseErr != nil || target.Host == "" {
		return api.Errorf(api.CodeUsage, `standard input must be {"uri": "SCHEME://HOST/..."}; give Bazel --credential_helper=HOST=ciresk, and it runs this command itself`)
	}
	shared, err := connect.Shared()
	if err != nil {
		return err
	}
	var reply helperAnswer
	if shared.URL == "" {
		reply, err = localCredentials(c, target)
	} else {
		reply, err = sharedCredentials(c, shared.URL, target)
	}
	if err != nil {
		return err
	}
	if reply.Headers == nil {
		c.notef("no token for %q: it is not the cell that ciresk uses", target.Host)
	}
	return answer(c, reply, "", func(w io.Writer) { _ = json.NewEncoder(w).Encode(reply) })
}

// localCredentials starts the local cell if need be, but never replaces one: a build may be using it.
func localCredentials(c *call, target *url.URL) (helperAnswer, error) {
	if host := target.Hostname(); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return helperAnswer{}, nil
	}
	dir, err := localcell.Dir()
	if err != nil {
		return helperAnswer{}, err
	}
	state, err := localcell.Start(c.ctx, dir)
	if err != nil {
		return helperAnswer{}, api.Errorf(api.CodeUnavailable, "cannot start the local cell: %v", err)
	}
	if _, port, _ := net.SplitHostPort(state.GRPC); port != target.Port() {
		return helperAnswer{}, nil
	}
	token := strings.TrimSpace(c.Getenv(connect.TokenVariable))
	if token == "" {
		token, err = localcell.Token(dir)
	}
	return bearer(token), err
}

func sharedCredentials(c *call, cellURL string, target *url.URL) (helperAnswer, error) {
	cell, err := url.Parse(cellURL)
	if err != nil {
		return helperAnswer{}, api.Errorf(api.CodeUsage, "the cell's address: %v", err)
	}
	grpcHost, _, _ := net.SplitHostPort(c.Getenv(connect.GRPCVariable))
	if host := target.Hostname(); host == "" || !strings.EqualFold(host, cell.Hostname()) && !strings.EqualFold(host, grpcHost) {
		return helperAnswer{}, nil
	}
	if token := strings.TrimSpace(c.Getenv(connect.TokenVariable)); token != "" {
		return bearer(token), nil
	}
	saved, err := connect.LoadCredentials(cellURL)
	if err == nil && saved.RefreshToken == "" {
		return bearer(saved.Token), nil
	}
	token, err := connect.Refresh(c.ctx, cellURL, saved.Token)
	reply := bearer(token)
	reply.Expires = time.Now().Add(signInLifetime).UTC().Truncate(time.Second)
	return reply, err
}
