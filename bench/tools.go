package main

import (
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/ciresk/ciresk/frontend/route"
)

func (s *stage) mcpOverStdio() (*sdk.ClientSession, error) {
	return s.connect(&sdk.CommandTransport{Command: s.line("ci mcp").process()})
}

func (s *stage) mcpOverHTTP() (*sdk.ClientSession, error) {
	token, err := s.token()
	if err != nil {
		return nil, err
	}
	bearer := oauth2.NewClient(s.ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))
	return s.connect(&sdk.StreamableClientTransport{Endpoint: s.URL + route.Prefix + "mcp", HTTPClient: bearer})
}

func (s *stage) connect(transport sdk.Transport) (*sdk.ClientSession, error) {
	session, err := sdk.NewClient(&sdk.Implementation{Name: "bench"}, nil).Connect(s.ctx, transport, nil)
	if err == nil {
		s.cleanUps = append(s.cleanUps, func() { session.Close() })
	}
	return session, err
}

func (s *stage) tool(session *sdk.ClientSession, name string, arguments any) func() error {
	return func() error {
		result, err := session.CallTool(s.ctx, &sdk.CallToolParams{Name: name, Arguments: arguments})
		if err == nil && result.IsError {
			err = fmt.Errorf("%v", result.StructuredContent)
		}
		return err
	}
}

// tools adds all but run, which needs a working tree.
func (s *stage) tools(over string, session *sdk.ClientSession, job string) {
	for _, name := range []string{"job_wait", "job_summary", "job_tests", "job_warnings", "job_artifacts", "job_logs", "job_cancel"} {
		s.add(over+" "+name, nil, s.tool(session, name, map[string]string{"job_id": job}))
	}
	s.add(over+" jobs_list", nil, s.tool(session, "jobs_list", struct{}{}))
}

func (s *stage) runTool(session *sdk.ClientSession) func() error {
	return s.tool(session, "run", struct {
		Kind string `json:"kind"`
		Wait int    `json:"wait_s"`
	}{"check", 55})
}
