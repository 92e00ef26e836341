package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/frontend/api"
)

// MaxSecretBytes keeps a secret under what Linux allows one environment variable.
const MaxSecretBytes = 64 << 10

const maxSecretsPerOrg = 1000

type secretRecord struct {
	api.Secret
	// Sealed is bound to the organization and the name, so a record cannot be moved.
	Sealed []byte `json:"sealed"`
}

func secretID(org, name string) string { return org + "/" + name }

func (s *Store) unseal(id, data []byte) (api.Secret, string, bool) {
	var record secretRecord
	if json.Unmarshal(data, &record) != nil {
		return api.Secret{}, "", false
	}
	value, err := s.sealing.Open(nil, nil, record.Sealed, id)
	return record.Secret, string(value), err == nil
}

func (s *Store) reportUnreadableSecrets(tx *bolt.Tx, masterKeyFile string) {
	c := tx.Bucket(secretsBucket).Cursor()
	for id, data := c.First(); id != nil; id, data = c.Next() {
		if _, _, ok := s.unseal(id, data); !ok {
			s.log.Warn("a secret was sealed with another master key and counts as unset; restore that file, or set the secret again",
				"secret", string(id), "file", masterKeyFile)
		}
	}
}

// Secret returns a value for a task. No route does.
func (s *Store) Secret(org, name string) (value string, ok bool) {
	id := []byte(secretID(org, name))
	err := s.db.View(func(tx *bolt.Tx) error {
		_, value, ok = s.unseal(id, tx.Bucket(secretsBucket).Get(id))
		return nil
	})
	return value, ok && err == nil
}

func (s *Store) secretsOf(tx *bolt.Tx, org string) []api.Secret {
	secrets, prefix := []api.Secret{}, []byte(secretID(org, ""))
	c := tx.Bucket(secretsBucket).Cursor()
	for id, data := c.Seek(prefix); bytes.HasPrefix(id, prefix); id, data = c.Next() {
		if secret, _, ok := s.unseal(id, data); ok {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

func checkSecret(name, value string) error {
	const first = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
	switch {
	case name == "" || len(name) > maxNameBytes || !strings.Contains(first, name[:1]) || strings.Trim(name, first+"0123456789") != "":
		return api.Errorf(api.CodeUsage, "secret %.80q: name it like an environment variable, such as NPM_TOKEN", name)
	case value == "" || strings.Contains(value, "\x00"):
		return api.Errorf(api.CodeUsage, "secret %s is empty or holds a NUL byte; give text, and encode binary data as base64", name)
	case len(value) > MaxSecretBytes:
		return api.Errorf(api.CodeLimitExceeded, "secret %s is over the limit of %d bytes; store a key to the data instead", name, MaxSecretBytes)
	}
	return nil
}

// SetSecret stores or replaces a secret.
func (s *Store) SetSecret(ctx context.Context, req api.SetSecretRequest) (api.Reply[api.Secret], error) {
	p := api.PrincipalFrom(ctx)
	org, err := administered(p, req.Org)
	if err == nil {
		err = checkSecret(req.Name, req.Value)
	}
	if err != nil {
		return api.Reply[api.Secret]{}, err
	}
	id := secretID(org, req.Name)
	record := secretRecord{api.Secret{Name: req.Name, UpdatedAt: time.Now().UTC()}, s.sealing.Seal(nil, nil, []byte(req.Value), []byte(id))}
	err = s.db.Update(func(tx *bolt.Tx) error {
		if tx.Bucket(secretsBucket).Get([]byte(id)) == nil && len(s.secretsOf(tx, org)) >= maxSecretsPerOrg {
			return api.Errorf(api.CodeLimitExceeded, "the organization has %d secrets, which is the limit; remove some with `ciresk secret delete`", maxSecretsPerOrg)
		}
		return put(tx.Bucket(secretsBucket), id, record)
	})
	if err != nil {
		return api.Reply[api.Secret]{}, err
	}
	s.log.InfoContext(ctx, "secret set", "name", req.Name, "org", org, "by", p.KeyID)
	return api.Reply[api.Secret]{Data: record.Secret}, nil
}

// ListSecrets lists names, never values.
func (s *Store) ListSecrets(ctx context.Context, req api.OrgRequest) (reply api.Reply[api.SecretList], err error) {
	org, err := administered(api.PrincipalFrom(ctx), req.Org)
	if err != nil {
		return reply, err
	}
	err = s.db.View(func(tx *bolt.Tx) error {
		reply.Data.Secrets = s.secretsOf(tx, org)
		return nil
	})
	return reply, err
}

// DeleteSecret removes a secret. Tasks that are running keep its value.
func (s *Store) DeleteSecret(ctx context.Context, req api.SecretRequest) (api.Reply[api.Secret], error) {
	p := api.PrincipalFrom(ctx)
	org, err := administered(p, req.Org)
	if err != nil {
		return api.Reply[api.Secret]{}, err
	}
	id := []byte(secretID(org, req.Name))
	err = s.db.Update(func(tx *bolt.Tx) error {
		if tx.Bucket(secretsBucket).Get(id) == nil {
			return api.Errorf(api.CodeNotFound, "no secret %.80q; `ciresk secret list` shows the names", req.Name)
		}
		return tx.Bucket(secretsBucket).Delete(id)
	})
	if err != nil {
		return api.Reply[api.Secret]{}, err
	}
	s.log.InfoContext(ctx, "secret deleted", "name", req.Name, "org", org, "by", p.KeyID)
	return api.Reply[api.Secret]{Data: api.Secret{Name: req.Name, UpdatedAt: time.Now().UTC()}}, nil
}
