// Package route is the HTTP API's table of routes and its wire format. The
// server, the client, the OpenAPI description and the access test all derive
// from it, so a route cannot exist in one and be missing from another.
//
// To add a route, define it in table.go, give it a handler with
// httpapi.Handle, and call it with client.Call.
package route

import (
	"net/http"
	"net/url"
	"reflect"

	"github.com/ciresk/ciresk/frontend/api"
)

// Prefix starts the path of every route.
const Prefix = "/v1/ci/"

// MCPPath is where a cell serves MCP.
const MCPPath = Prefix + "mcp"

// ResourceMetadataPath, followed by a resource's own path, tells an OAuth client where to sign in (RFC 9728).
const ResourceMetadataPath = "/.well-known/oauth-protected-resource"

// Media types.
const (
	TypeJSON = "application/json"
	// TypeStream is a line for each [Event], then a line with the envelope. Empty lines are keep-alives.
	TypeStream = "application/x-ndjson"
	// TypeFrames is blobs, each after its 32-byte hash and its size as 8 big-endian bytes.
	TypeFrames = "application/vnd.ciresk.frames.v1"
	TypeBytes  = "application/octet-stream"
)

// RequestIDHeader ties a call to the cell's log lines about it.
const RequestIDHeader = "X-Request-Id"

// These headers carry [api.ActorFrom], escaped as in a query.
const (
	actorHeader   = "Ciresk-Actor"
	sessionHeader = "Ciresk-Session"
)

// SetActor names whose budget the answer should carry.
func SetActor(h http.Header, who api.BudgetRequest) {
	if who != (api.BudgetRequest{}) {
		h.Set(actorHeader, url.QueryEscape(who.Actor))
		h.Set(sessionHeader, url.QueryEscape(who.Session))
	}
}

// Actor is the inverse of [SetActor]. A malformed name counts as none.
func Actor(h http.Header) (who api.BudgetRequest) {
	who.Actor, _ = url.QueryUnescape(h.Get(actorHeader))
	who.Session, _ = url.QueryUnescape(h.Get(sessionHeader))
	return who
}

// Limits of one request, after decompression.
const (
	// MaxJSONBytes leaves room for the longest list of changed paths or of digests.
	MaxJSONBytes = 16 << 20
	MaxDigests   = 1 << 16
)

// TooLarge refuses a request that is over [MaxJSONBytes].
func TooLarge() error {
	return api.Errorf(api.CodeLimitExceeded, "the request is over the limit of %d MiB of JSON; send less at a time", MaxJSONBytes>>20)
}

// Info describes a route, whatever its types.
type Info struct {
	// Name is the envelope's command, and the OpenAPI operation.
	Name string
	// Path follows [Prefix]. Its wildcards are JSON names of the request's fields.
	Method, Path string
	// Scope is empty if any key will do.
	Scope api.Scope
	// Public marks a route that takes no key.
	Public bool
	Doc    string
	// Upload and Download are the media types of bodies that are not JSON.
	Upload, Download string
	// Once marks a route that must not be resent when its answer is lost.
	Once bool

	Request, Answer reflect.Type
	// Event is set on a route that reports progress.
	Event reflect.Type
}

// HasJSONBody reports whether the request travels as the body. Otherwise it is in the path and the query.
func (i *Info) HasJSONBody() bool {
	return i.Upload == "" && (i.Method == http.MethodPost || i.Method == http.MethodPut)
}

// A Route takes a Req and answers with an envelope around an Ans.
type Route[Req, Ans any] struct{ *Info }

// An Event is a line of progress in a [TypeStream].
type Event[T any] struct {
	Event T `json:"event"`
}

var table []*Info

// All returns every route.
func All() []*Info { return table }

func define[Req, Ans any](info Info) Route[Req, Ans] {
	info.Request, info.Answer = reflect.TypeFor[Req](), reflect.TypeFor[Ans]()
	table = append(table, &info)
	return Route[Req, Ans]{&info}
}
