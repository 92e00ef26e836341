package api

import (
	"context"
	"slices"
	"time"
)

// A Tier is how far a job's code is trusted.
type Tier string

// The trust tiers.
const (
	Trusted   Tier = "trusted"
	Untrusted Tier = "untrusted"
)

// A Scope is something that a key may do.
type Scope string

// The scopes of a key.
const (
	ScopeJobsRead     Scope = "jobs:read"
	ScopeJobsRun      Scope = "jobs:run" // submit and cancel jobs, and upload their trees
	ScopeCacheRead    Scope = "cache:read"
	ScopeCacheUpload  Scope = "cache:upload"
	ScopeCacheResults Scope = "cache:results" // write REAPI action results; never a task's verdict
	ScopeExecute      Scope = "execute"
	ScopeWorker       Scope = "worker"
	ScopeAdmin        Scope = "admin"    // the organization's keys, secrets and results
	ScopeMetrics      Scope = "metrics"  // the whole cell's counters
	ScopeOperator     Scope = "operator" // the whole cell: every organization, the store, backups
)

// A Principal is an authenticated caller.
type Principal struct {
	Org string `json:"org"`
	// KeyID names the key, or the signed-in person, whose caps apply.
	KeyID  string  `json:"key_id"`
	Name   string  `json:"name"`
	Tier   Tier    `json:"tier"`
	Scopes []Scope `json:"scopes"`
	// Until is when a person who has signed in must show their key, or go to their provider, again.
	Until time.Time `json:"-"`
}

// Require returns an error that names the scope, unless p holds it.
func (p Principal) Require(scope Scope) error {
	if p.KeyID == "" {
		return Errorf(CodeUnauthenticated, "not signed in; run `ciresk login`, or set CIRESK_CI_TOKEN")
	}
	if !slices.Contains(p.Scopes, scope) {
		return Errorf(CodeForbidden, "key %q lacks the scope %s; ask an administrator for one made with `ciresk key create --scopes %s`",
			p.Name, scope, scope)
	}
	return nil
}

type principalKey struct{}

// WithPrincipal attaches an authenticated caller to a request.
func WithPrincipal(ctx context.Context, p Principal) context.Context {
	return context.WithValue(ctx, principalKey{}, p)
}

// PrincipalFrom returns the request's caller. Without one, the result may do nothing.
func PrincipalFrom(ctx context.Context) Principal {
	p, _ := ctx.Value(principalKey{}).(Principal)
	return p
}

type actorKey struct{}

// WithActor says whose budget the answers to a request carry. Like every name
// of an actor it is the caller's own claim, and grants nothing.
func WithActor(ctx context.Context, who BudgetRequest) context.Context {
	return context.WithValue(ctx, actorKey{}, who)
}

// ActorFrom returns what [WithActor] was given, if anything.
func ActorFrom(ctx context.Context) BudgetRequest {
	who, _ := ctx.Value(actorKey{}).(BudgetRequest)
	return who
}
