package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/zalando/go-keyring"
	"golang.org/x/oauth2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/home"
)

const (
	loginVersion    = 1
	keychainService = "ciresk"
	refreshTimeout  = 30 * time.Second
)

// ErrNoLogin reports that nothing was saved.
var ErrNoLogin = errors.New("not signed in")

// Settings name a shared cell. They hold no secret, and live in a file.
type Settings struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	// Insecure lets the token travel over plain HTTP.
	Insecure bool `json:"insecure,omitempty"`
}

// Credentials live in the OS keychain, under the cell's URL. A key has only a Token.
type Credentials struct {
	Version      int    `json:"version"`
	Token        string `json:"token"`
	RefreshToken string `json:"refresh_token,omitempty"`
	TokenURL     string `json:"token_url,omitempty"`
	ClientID     string `json:"client_id,omitempty"`
}

func canonical(url string) string { return strings.TrimRight(url, "/") }

func settingsPath() (string, error) {
	dir, err := home.Dir()
	return filepath.Join(dir, "login.json"), err
}

// SaveLogin makes the cell in s the one that commands use.
func SaveLogin(s Settings, c Credentials) error {
	path, err := settingsPath()
	if err != nil {
		return err
	}
	s.Version, s.URL = loginVersion, canonical(s.URL)
	if err := saveCredentials(s.URL, c); err != nil {
		return err
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return home.WriteFile(path, append(data, '\n'))
}

// LoadSettings returns what [SaveLogin] saved, or [ErrNoLogin].
func LoadSettings() (Settings, error) {
	var s Settings
	path, err := settingsPath()
	if err != nil {
		return s, api.Errorf(api.CodeUsage, "%v", err)
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, ErrNoLogin
	} else if err == nil {
		err = decode(data, &s, &s.Version)
	}
	if err != nil {
		return Settings{}, api.Errorf(api.CodeUsage, "read %s: %v; run `ciresk login` or `ciresk logout`", path, err)
	}
	return s, nil
}

// LoadCredentials returns what the keychain holds for the cell at url, or [ErrNoLogin].
func LoadCredentials(url string) (Credentials, error) {
	var c Credentials
	text, err := keyring.Get(keychainService, canonical(url))
	if errors.Is(err, keyring.ErrNotFound) {
		return c, ErrNoLogin
	} else if err == nil {
		err = decode([]byte(text), &c, &c.Version)
	}
	if err != nil {
		return Credentials{}, fmt.Errorf("read the OS keychain: %w", err)
	}
	return c, nil
}

// DeleteLogin returns commands to the local cell, and says which cell it forgot.
func DeleteLogin() (Settings, error) {
	path, err := settingsPath()
	if err != nil {
		return Settings{}, err
	}
	s, err := LoadSettings() // Unreadable settings must still be removable.
	if errors.Is(err, ErrNoLogin) {
		return s, err
	}
	if err := os.Remove(path); err != nil || s.URL == "" {
		return s, err
	}
	if err := keyring.Delete(keychainService, s.URL); err != nil && !errors.Is(err, keyring.ErrNotFound) {
		return s, api.Errorf(api.CodeUnavailable, "the token for %s is still in the OS keychain: %v; remove the entry %q by hand", s.URL, err, keychainService)
	}
	return s, nil
}

// Refresh returns a token for the cell at url in place of the refused one.
func Refresh(ctx context.Context, url, refused string) (string, error) {
	token, err := refresh(ctx, url, refused)
	if err != nil {
		return "", api.Errorf(api.CodeUnauthenticated, "%s needs a token: %v; run `ciresk login %s`, or set %s", url, err, url, TokenVariable)
	}
	return token, nil
}

// refreshing orders this process's calls; the lock on disk orders processes.
var refreshing sync.Mutex

func refresh(ctx context.Context, url, refused string) (string, error) {
	refreshing.Lock()
	defer refreshing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	// A refresh token works once, so commands take turns and share the outcome.
	path, err := settingsPath()
	if err != nil {
		return "", err
	}
	lock, err := home.Lock(ctx, path+".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()

	c, err := LoadCredentials(url)
	if err != nil || c.Token != refused {
		return c.Token, err
	} else if c.RefreshToken == "" {
		return "", errors.New("the saved one was refused")
	}
	noRedirects := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	config := oauth2.Config{ClientID: c.ClientID, Endpoint: oauth2.Endpoint{TokenURL: c.TokenURL, AuthStyle: oauth2.AuthStyleInParams}}
	fresh, err := config.TokenSource(context.WithValue(ctx, oauth2.HTTPClient, noRedirects), &oauth2.Token{RefreshToken: c.RefreshToken}).Token()
	if err != nil {
		return "", fmt.Errorf("the sign-in has ended: %w", err)
	}
	c.Token, c.RefreshToken = fresh.AccessToken, fresh.RefreshToken
	return c.Token, saveCredentials(url, c)
}

func saveCredentials(url string, c Credentials) error {
	c.Version = loginVersion
	data, err := json.Marshal(c)
	if err == nil {
		err = keyring.Set(keychainService, canonical(url), string(data))
	}
	if err != nil {
		return api.Errorf(api.CodeUnavailable, "store the token in the OS keychain: %v; where there is no keychain, set %s and %s instead", err, URLVariable, TokenVariable)
	}
	return nil
}

func decode(data []byte, v any, version *int) error {
	if err := json.Unmarshal(data, v); err != nil {
		return err
	}
	if *version > loginVersion {
		return fmt.Errorf("format %d is newer than this release of ciresk", *version)
	}
	return nil
}
