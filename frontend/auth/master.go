package auth

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	masterPrefix = "ciresk-master-1:"
	minMasterLen = 52
)

func (s *Store) deriveKeys(file string) error {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		text = []byte(masterPrefix + rand.Text() + rand.Text() + "\n")
		err = writeDurably(file, text)
	}
	if err != nil {
		return fmt.Errorf("open the master key: %w", err)
	}
	master, ok := strings.CutPrefix(strings.TrimSpace(string(text)), masterPrefix)
	if !ok || len(master) < minMasterLen {
		return fmt.Errorf("%s is damaged or from a newer ciresk; restore it or upgrade, or delete it and set every secret again", file)
	}
	keys, err := hkdf.Key(sha256.New, []byte(master), nil, "signing, sealing", 64)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(keys[32:])
	if err != nil {
		return err
	}
	s.signing = keys[:32]
	s.sealing, err = cipher.NewGCMWithRandomNonce(block)
	return err
}

func writeDurably(file string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(file), ".master-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), file); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(file))
	if err != nil {
		return err
	}
	_ = dir.Sync() // Windows cannot sync a folder.
	return dir.Close()
}

// A Seal is a kind of claim that the cell hands out and later trusts. The
// holder can read the claim, but not change it or pass it off as another kind.
type Seal[T any] string

type sealed[T any] struct {
	Claim   T     `json:"c"`
	Expires int64 `json:"e,omitempty"`
}

// Sign returns text that is safe in a URL or a cookie. With a zero expires, it never expires.
func (kind Seal[T]) Sign(s *Store, claim T, expires time.Time) string {
	content := sealed[T]{Claim: claim}
	if !expires.IsZero() {
		content.Expires = expires.Unix()
	}
	data, err := json.Marshal(content)
	if err != nil {
		panic(fmt.Sprintf("a claim of kind %s is not JSON: %v", kind, err))
	}
	payload := base64.RawURLEncoding.EncodeToString(data)
	return payload + "." + s.signature(string(kind), payload)
}

// Verify returns the claim in text, if the cell signed it and it has not expired.
func (kind Seal[T]) Verify(s *Store, text string) (claim T, ok bool) {
	payload, signature, _ := strings.Cut(text, ".")
	if !hmac.Equal([]byte(signature), []byte(s.signature(string(kind), payload))) {
		return claim, false
	}
	var content sealed[T]
	data, err := base64.RawURLEncoding.DecodeString(payload)
	if err != nil || json.Unmarshal(data, &content) != nil || content.Expires != 0 && time.Now().Unix() >= content.Expires {
		return claim, false
	}
	return content.Claim, true
}

func (s *Store) signature(kind, payload string) string {
	mac := hmac.New(sha256.New, s.signing)
	mac.Write([]byte(kind + "\x00" + payload))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}
