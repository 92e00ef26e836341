package auth

import (
	"slices"
	"strings"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
)

// JobScopes are all that the MCP tools need.
func JobScopes() []api.Scope { return []api.Scope{api.ScopeJobsRead, api.ScopeJobsRun} }

// DefaultScopes run and read jobs, and use REAPI fully.
func DefaultScopes() []api.Scope {
	return append(JobScopes(), api.ScopeCacheRead, api.ScopeCacheUpload, api.ScopeCacheResults, api.ScopeExecute)
}

// AllScopes lists every scope, weakest first.
func AllScopes() []api.Scope {
	return append(DefaultScopes(), api.ScopeWorker, api.ScopeAdmin, api.ScopeMetrics, api.ScopeOperator)
}

// JoinScopes spells out a list of scopes.
func JoinScopes(scopes []api.Scope, separator string) string {
	names := make([]string, len(scopes))
	for i, scope := range scopes {
		names[i] = string(scope)
	}
	return strings.Join(names, separator)
}

// Intersect returns the scopes of held that are also wanted.
func Intersect(held, wanted []api.Scope) []api.Scope {
	return slices.DeleteFunc(slices.Clone(held), func(scope api.Scope) bool { return !slices.Contains(wanted, scope) })
}

// CheckScopes refuses unknown scopes, and those with which an untrusted holder could change a trusted verdict.
func CheckScopes(scopes []api.Scope, tier api.Tier) error {
	for _, scope := range scopes {
		if !slices.Contains(AllScopes(), scope) {
			return api.Errorf(api.CodeUsage, "unknown scope %.80q; use any of: %s", scope, JoinScopes(AllScopes(), ", "))
		}
		if tier == api.Untrusted && !slices.Contains(DefaultScopes(), scope) {
			return api.Errorf(api.CodeUsage, "an untrusted key cannot have the scope %s, which reaches trusted jobs; leave out one or the other", scope)
		}
	}
	return nil
}

// trustedResults is the action-cache partition of REAPI callers. The job service has others.
const trustedResults = "reapi"

// CallerOf is p as the REAPI services see it. Its name is its key's id.
func CallerOf(p api.Principal) cas.Caller {
	c := cas.Caller{Org: p.Org, Name: p.KeyID, Partitions: []string{trustedResults}}
	if p.Tier != api.Trusted {
		c.Untrusted, c.Partitions = true, []string{trustedResults + "/untrusted/" + p.KeyID, trustedResults}
	}
	for _, scope := range p.Scopes {
		switch scope {
		case api.ScopeCacheRead:
			c.Rights |= cas.RightRead
		case api.ScopeCacheUpload:
			c.Rights |= cas.RightUpload
		case api.ScopeCacheResults:
			c.Rights |= cas.RightWriteResults
		case api.ScopeExecute:
			c.Rights |= cas.RightExecute
		case api.ScopeWorker:
			c.Rights |= cas.RightWork
		}
	}
	return c
}
