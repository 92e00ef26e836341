package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	urfave "github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/render"
)

func secretCommand() *urfave.Command {
	return &urfave.Command{Name: "secret", Usage: "Manage the secrets that trusted tasks may name", Subcommands: []*urfave.Command{
		{
			Name: "set", Usage: "Store a secret, read from standard input", ArgsUsage: "NAME",
			Description: `The value is never an argument, which other users and the shell's history would see.
One line break at its end is dropped. No command shows it again.

Examples:
  ciresk secret set NPM_TOKEN
  ciresk secret set DEPLOY_KEY < deploy.pem`,
			Flags: []urfave.Flag{orgFlag()}, Action: action(runSecretSet),
		},
		{Name: "list", Usage: "List the names of secrets", Flags: []urfave.Flag{orgFlag()}, Action: action(runSecretList)},
		{Name: "delete", Usage: "Delete a secret", ArgsUsage: "NAME", Flags: []urfave.Flag{orgFlag()}, Action: action(runSecretDelete)},
	}}
}

// readHidden reads standard input, without echo if it is a terminal.
func (c *call) readHidden(prompt string) (string, error) {
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(c.Stdin, 2*auth.MaxSecretBytes)) }
	if file, ok := c.Stdin.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		fd := int(file.Fd())
		state, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		defer func() { _ = term.Restore(fd, state) }()
		fmt.Fprint(c.Stderr, prompt)
		defer fmt.Fprintln(c.Stderr)
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
	}
	// A read of standard input cannot be interrupted, so it is left to end with the process.
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case <-c.ctx.Done():
		return "", c.ctx.Err()
	case err := <-done:
		if err != nil {
			return "", api.Errorf(api.CodeUsage, "read standard input: %v", err)
		}
	}
	if len(data) <= auth.MaxSecretBytes && !utf8.Valid(data) {
		return "", api.Errorf(api.CodeUsage, "standard input is not UTF-8 text; encode binary data as base64")
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	if line, ok := strings.CutSuffix(text, "\n"); ok {
		text = strings.TrimSuffix(line, "\r")
	}
	return text, nil
}

func (c *call) namedSecret() api.SecretRequest {
	return api.SecretRequest{Name: c.arg(0), Org: c.flags.String("org")}
}

func runSecretSet(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	value, err := c.readHidden("value: ")
	if err != nil {
		return err
	}
	reply, err := cell.SetSecret(c.ctx, api.SetSecretRequest{SecretRequest: c.namedSecret(), Value: value})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		fmt.Fprintf(w, "stored; a trusted task gets it with `secrets: [%s]`\n", render.Line(reply.Data.Name))
	})
}

func runSecretList(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	reply, err := cell.ListSecrets(c.ctx, api.OrgRequest{Org: c.flags.String("org")})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		if len(reply.Data.Secrets) == 0 {
			fmt.Fprintln(w, "no secrets; store one with `ciresk secret set NAME`")
			return
		}
		rows := [][]string{{"NAME", "UPDATED"}}
		for _, secret := range reply.Data.Secrets {
			rows = append(rows, []string{secret.Name, secret.UpdatedAt.Format(time.RFC3339)})
		}
		writeColumns(w, rows)
	})
}

func runSecretDelete(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	reply, err := cell.DeleteSecret(c.ctx, c.namedSecret())
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { fmt.Fprintf(w, "deleted secret %s\n", render.Line(reply.Data.Name)) })
}
