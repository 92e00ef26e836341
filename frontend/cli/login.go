package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/pkg/browser"
	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/login"
	"github.com/ciresk/ciresk/frontend/render"
)

func loginCommand() *urfave.Command {
	return &urfave.Command{
		Name: "login", Usage: "Sign in to a shared cell, and use it from now on", ArgsUsage: "[URL]",
		Description: `The token goes into the OS keychain. Where there is none, set CIRESK_CI_URL and CIRESK_CI_TOKEN instead.

Examples:
  ciresk login https://ci.example.com
  ciresk login https://ci.example.com --with-token < key.txt`,
		Flags: []urfave.Flag{
			&urfave.BoolFlag{Name: "with-token", Usage: "read a key from standard input instead of using a browser"},
			&urfave.BoolFlag{Name: "no-browser", Usage: "print the sign-in page's address without opening it"},
			&urfave.BoolFlag{Name: "insecure", Usage: "send the token over plain HTTP beyond this machine"},
		},
		Action: action(runLogin),
	}
}

func logoutCommand() *urfave.Command {
	return &urfave.Command{Name: "logout", Usage: "Sign out, and go back to the local cell", Action: action(runLogout)}
}

// openBrowser waits only a moment, since some openers return when the browser is closed.
func (c *call) openBrowser(url string) {
	browser.Stdout, browser.Stderr = nil, nil
	started := make(chan error, 1) // The address is printed too, so a failure needs no report.
	go func() { started <- browser.OpenURL(url) }()
	select {
	case <-started:
	case <-time.After(time.Second):
	}
}

func (c *call) loginSettings() (connect.Settings, error) {
	s := connect.Settings{URL: strings.TrimRight(c.arg(0), "/")}
	if s.URL == "" {
		var err error
		if s, err = connect.Shared(); err != nil {
			return s, err
		}
	}
	if s.URL == "" {
		return s, api.Errorf(api.CodeUsage, "name the cell, as in `ciresk login https://ci.example.com`; the local cell needs no sign-in")
	}
	s.Insecure = s.Insecure || c.flags.Bool("insecure") || c.Getenv(connect.InsecureVariable) == "1"
	_, err := client.CheckURL(s.URL, s.Insecure)
	return s, err
}

func (c *call) obtainCredentials(url string) (connect.Credentials, error) {
	if c.flags.Bool("with-token") {
		token, err := c.readHidden("key: ")
		return connect.Credentials{Token: strings.TrimSpace(token)}, err
	}
	return login.InBrowser(c.ctx, url, func(page string) {
		c.notef("sign in at %s", page)
		if !c.flags.Bool("no-browser") {
			c.openBrowser(page)
		}
	})
}

func runLogin(c *call) error {
	settings, err := c.loginSettings()
	if err != nil {
		return err
	}
	// Finding out now spares the person a sign-in that could not be kept.
	earlier, err := connect.LoadCredentials(settings.URL)
	if err != nil && !errors.Is(err, connect.ErrNoLogin) {
		return api.Errorf(api.CodeUnavailable, "%v; where there is no keychain, set %s and %s instead", err, connect.URLVariable, connect.TokenVariable)
	}
	credentials, err := c.obtainCredentials(settings.URL)
	if err != nil {
		return err
	}
	cell := client.New(settings.URL, credentials.Token)
	cell.AllowCleartext = settings.Insecure
	who, err := cell.WhoAmI(c.ctx, api.None{})
	if err == nil {
		err = connect.SaveLogin(settings, credentials)
	}
	// Whichever sign-in was not kept is ended, or else expires.
	if err != nil {
		_ = login.Revoke(context.WithoutCancel(c.ctx), settings.URL, credentials)
		return err
	}
	_ = login.Revoke(c.ctx, settings.URL, earlier)

	if url := strings.TrimRight(c.Getenv(connect.URLVariable), "/"); url != "" && url != settings.URL {
		c.notef("note: %s names another cell, and outranks this sign-in", connect.URLVariable)
	}
	if c.Getenv(connect.TokenVariable) != "" {
		c.notef("note: %s is set, and outranks this sign-in", connect.TokenVariable)
	}
	type signedIn struct {
		URL string `json:"url"`
		api.Principal
	}
	return respond(c, api.Reply[signedIn]{Data: signedIn{settings.URL, who.Data}, Budget: who.Budget, Next: "ciresk ci check"}, func(w io.Writer) {
		fmt.Fprintf(w, "signed in to %s as %s, in the organization %s\n", settings.URL, render.Line(who.Data.Name), render.Line(who.Data.Org))
	})
}

func runLogout(c *call) error {
	if saved, err := connect.LoadSettings(); err == nil {
		if credentials, err := connect.LoadCredentials(saved.URL); err == nil {
			if err := login.Revoke(c.ctx, saved.URL, credentials); err != nil {
				c.notef("note: the sign-in is forgotten here, but stays valid at the cell until it expires: %v", err)
			}
		}
	}
	saved, err := connect.DeleteLogin()
	if err != nil && !errors.Is(err, connect.ErrNoLogin) {
		return err
	}
	if c.Getenv(connect.URLVariable) != "" {
		c.notef("note: %s is set, and still chooses a shared cell", connect.URLVariable)
	}
	data := struct {
		SignedOut bool   `json:"signed_out"`
		URL       string `json:"url,omitempty"`
	}{err == nil, saved.URL}
	return answer(c, data, "", func(w io.Writer) {
		if data.SignedOut {
			fmt.Fprintf(w, "signed out of %s\n", cmp.Or(saved.URL, "the shared cell"))
		} else {
			fmt.Fprintln(w, connect.ErrNoLogin)
		}
	})
}
