package cell

import (
	"github.com/ciresk/ciresk/frontend/httpapi"
	"github.com/ciresk/ciresk/frontend/mcp"
	"github.com/ciresk/ciresk/frontend/oauth"
	"github.com/ciresk/ciresk/frontend/route"
	"github.com/ciresk/ciresk/frontend/session"
)

// mountAccess serves the ways in for people and their agents.
func (c *cell) mountAccess() (err error) {
	site := route.Site{PublicURL: c.config.URL}
	if c.sessions, err = session.New(c.mux, session.Options{Auth: c.keys, Site: site, Provider: c.config.OIDC, Log: c.log}); err != nil {
		return err
	}
	httpapi.Handle(c.api, route.SignInLink, c.sessions.Link)
	oauth.Mount(c.mux, c.sessions)
	mcp.Mount(c.mux, mcp.HTTPOptions{Version: c.version, Jobs: c.jobs, Auth: c.keys, Storage: c.storage, Site: site, Log: c.log, Observe: c.metrics.Request})
	return nil
}
