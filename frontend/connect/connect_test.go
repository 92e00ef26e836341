package connect

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/zalando/go-keyring"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/home"
)

func signIn(t *testing.T, c Credentials) {
	t.Helper()
	keyring.MockInit()
	t.Setenv(home.Variable, t.TempDir())
	for _, name := range []string{URLVariable, TokenVariable, InsecureVariable} {
		t.Setenv(name, "")
	}
	if err := SaveLogin(Settings{URL: "https://saved.example/"}, c); err != nil {
		t.Fatal(err)
	}
}

func TestSavedTokenGoesOnlyToItsOwnCell(t *testing.T) {
	signIn(t, Credentials{Token: "saved-token"})
	for _, c := range []struct{ url, token, want string }{
		{"", "", "https://saved.example saved-token"},
		{"", " given\r\n", "https://saved.example given"},
		{"https://saved.example/", "", "https://saved.example saved-token"},
		{"https://other.example", "", "https://other.example "},
	} {
		t.Setenv(URLVariable, c.url)
		t.Setenv(TokenVariable, c.token)
		cell, err := Cell(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if got := cell.URL() + " " + cell.Token(); got != c.want {
			t.Errorf("with %q and %q: got %q, want %q", c.url, c.token, got, c.want)
		}
	}
	path, _ := settingsPath()
	if data, err := os.ReadFile(path); err != nil || strings.Contains(string(data), "saved-token") {
		t.Errorf("the settings file: %s, %v", data, err)
	}
}

func TestLogoutForgetsTheCellAndTheToken(t *testing.T) {
	signIn(t, Credentials{Token: "saved-token"})
	gone, err := DeleteLogin()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := LoadCredentials(gone.URL); !errors.Is(err, ErrNoLogin) {
		t.Errorf("the keychain: %v", err)
	}
	if shared, err := Shared(); shared.URL != "" || err != nil {
		t.Errorf("still using %q, %v", shared.URL, err)
	}
}

func TestUnreadableSettingsDoNotFallBackToTheLocalCell(t *testing.T) {
	signIn(t, Credentials{Token: "saved-token"})
	path, _ := settingsPath()
	if err := home.WriteFile(path, []byte(`{"version": 2}`)); err != nil {
		t.Fatal(err)
	}
	if _, err := Shared(); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("got %v", err)
	}
	if _, err := DeleteLogin(); err != nil {
		t.Errorf("signing out: %v", err)
	}
}

func TestRacingCommandsSpendARefreshTokenOnce(t *testing.T) {
	var spent atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if spent.Add(1) > 1 || r.FormValue("refresh_token") != "r1" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"access_token": "a2", "refresh_token": "r2", "token_type": "Bearer"}`)
	}))
	defer server.Close()
	signIn(t, Credentials{Token: "a1", RefreshToken: "r1", TokenURL: server.URL, ClientID: "cli"})

	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() {
			if token, err := Refresh(t.Context(), "https://saved.example", "a1"); token != "a2" {
				t.Errorf("got %q, %v", token, err)
			}
		})
	}
	racers.Wait()
	if saved, _ := LoadCredentials("https://saved.example"); saved.RefreshToken != "r2" {
		t.Errorf("saved %+v", saved)
	}
	_, err := Refresh(t.Context(), "https://saved.example", "a2")
	if err == nil || api.AsError(err).Code != api.CodeUnauthenticated || !strings.Contains(err.Error(), "ciresk login") {
		t.Errorf("after the sign-in ended: %v", err)
	}
}
