package api

import (
	"time"

	"github.com/ciresk/ciresk/cas"
)

// A CreateKeyRequest asks for a key that is no stronger than the caller's.
type CreateKeyRequest struct {
	Name string `json:"name"`
	// Org is the caller's unless an operator names another, which then exists.
	Org string `json:"org,omitempty"`
	// Scopes default to running and reading jobs, and full use of REAPI.
	Scopes    []Scope `json:"scopes,omitempty"`
	Untrusted bool    `json:"untrusted,omitempty"`
	// Shared makes a key for a worker of the pool that serves every organization.
	Shared bool `json:"shared,omitempty"`
	// ExpiresInS is the key's life in seconds. Without it, the key lasts as long as the caller's.
	ExpiresInS int64 `json:"expires_in_s,omitempty"`
}

// A Key is a credential without its token.
type Key struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Org is empty for a worker of the shared pool.
	Org       string    `json:"org"`
	Tier      Tier      `json:"tier"`
	Scopes    []Scope   `json:"scopes"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
}

// A NewKey is the only document that holds a key's token.
type NewKey struct {
	Key
	Token string `json:"token"`
}

// A KeyRequest names a key by its id, or by a name that only one live key has.
type KeyRequest struct {
	Key string `json:"key"`
}

// An OrgRequest is about the caller's organization, unless an operator names another.
type OrgRequest struct {
	Org string `json:"org,omitempty"`
}

// A KeyList has the oldest key first.
type KeyList struct {
	Keys []Key `json:"keys"`
}

// A SecretRequest names a secret.
type SecretRequest struct {
	Name string `json:"name"`
	Org  string `json:"org,omitempty"`
}

// A SetSecretRequest stores a value that no call returns.
type SetSecretRequest struct {
	SecretRequest
	Value string `json:"value"`
}

// A Secret is what may be known of one.
type Secret struct {
	Name      string    `json:"name"`
	UpdatedAt time.Time `json:"updated_at"`
}

// A SecretList is sorted by name.
type SecretList struct {
	Secrets []Secret `json:"secrets"`
}

// A SignInLinkRequest asks for a link that signs a browser in and then shows Path.
type SignInLinkRequest struct {
	Path string `json:"path,omitempty"`
}

// A SignInLink works once.
type SignInLink struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Digests is a list of blobs.
type Digests struct {
	Digests []cas.Digest `json:"digests"`
}
