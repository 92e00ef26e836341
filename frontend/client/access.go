package client

import (
	"context"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// WhoAmI describes the caller.
func (c *Client) WhoAmI(ctx context.Context, req api.None) (api.Reply[api.Principal], error) {
	return Call(ctx, c, route.WhoAmI, req)
}

// SignInLink returns a link that signs a browser in, once.
func (c *Client) SignInLink(ctx context.Context, req api.SignInLinkRequest) (api.Reply[api.SignInLink], error) {
	reply, err := Call(ctx, c, route.SignInLink, req)
	if strings.HasPrefix(reply.Data.URL, "/") {
		reply.Data.URL = c.URL() + reply.Data.URL
	}
	return reply, err
}

// CreateKey returns a new key with its token.
func (c *Client) CreateKey(ctx context.Context, req api.CreateKeyRequest) (api.Reply[api.NewKey], error) {
	return Call(ctx, c, route.CreateKey, req)
}

// ListKeys lists keys.
func (c *Client) ListKeys(ctx context.Context, req api.OrgRequest) (api.Reply[api.KeyList], error) {
	return Call(ctx, c, route.ListKeys, req)
}

// RevokeKey ends a key and the calls that it has open.
func (c *Client) RevokeKey(ctx context.Context, req api.KeyRequest) (api.Reply[api.Key], error) {
	return Call(ctx, c, route.RevokeKey, req)
}

// SetSecret stores a secret.
func (c *Client) SetSecret(ctx context.Context, req api.SetSecretRequest) (api.Reply[api.Secret], error) {
	return Call(ctx, c, route.SetSecret, req)
}

// ListSecrets lists the names of secrets.
func (c *Client) ListSecrets(ctx context.Context, req api.OrgRequest) (api.Reply[api.SecretList], error) {
	return Call(ctx, c, route.ListSecrets, req)
}

// DeleteSecret deletes a secret.
func (c *Client) DeleteSecret(ctx context.Context, req api.SecretRequest) (api.Reply[api.Secret], error) {
	return Call(ctx, c, route.DeleteSecret, req)
}
