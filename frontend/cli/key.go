package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/render"
)

func orgFlag() urfave.Flag {
	return &urfave.StringFlag{Name: "org", Usage: "act for the organization `ORG` instead of your own (operators only)"}
}

func keyCommand() *urfave.Command {
	return &urfave.Command{Name: "key", Usage: "Create, list and revoke keys", Subcommands: []*urfave.Command{
		{
			Name: "create", Usage: "Create a key, and print its token once",
			Description: `By default a key may run and read jobs and use REAPI fully.
The scopes are ` + auth.JoinScopes(auth.AllScopes(), ", ") + `.

Examples:
  ciresk key create --name laptop
  ciresk key create --name dashboard --scopes jobs:read --expires 90d
  ciresk key create --name pull-requests --untrusted
  ciresk key create --name builder --scopes worker`,
			Flags: []urfave.Flag{
				&urfave.StringFlag{Name: "name", Required: true, Usage: "call it `NAME` in lists and logs"},
				&urfave.StringSliceFlag{Name: "scopes", Usage: "give it exactly these `SCOPES`, separated by commas"},
				&urfave.BoolFlag{Name: "untrusted", Usage: "run its jobs at the untrusted tier"},
				&urfave.StringFlag{Name: "expires", Usage: "end it after `TIME`, such as 12h or 90d"},
				&urfave.BoolFlag{Name: "shared", Usage: "make it for a worker that serves every organization (operators only)"},
				orgFlag(),
			},
			Action: action(runKeyCreate),
		},
		{Name: "list", Usage: "List keys, and people who have signed in", Flags: []urfave.Flag{orgFlag()}, Action: action(runKeyList)},
		{
			Name: "revoke", Usage: "End a key at once, with its sign-ins and open connections", ArgsUsage: "KEY",
			Description: "KEY is an id from `ciresk key list`, or a name that only one key has.",
			Action:      action(runKeyRevoke),
		},
	}}
}

func runKeyCreate(c *call) error {
	req := api.CreateKeyRequest{
		Name: c.flags.String("name"), Org: c.flags.String("org"), Untrusted: c.flags.Bool("untrusted"), Shared: c.flags.Bool("shared"),
	}
	for name := range strings.FieldsSeq(strings.Join(c.flags.StringSlice("scopes"), " ")) {
		req.Scopes = append(req.Scopes, api.Scope(name))
	}
	// An unset shell variable must not turn a narrow or short-lived key into a default one.
	if c.flags.IsSet("scopes") && len(req.Scopes) == 0 {
		return api.Errorf(api.CodeUsage, "--scopes is empty; give any of: %s", auth.JoinScopes(auth.AllScopes(), ", "))
	}
	if c.flags.IsSet("expires") {
		var err error
		if req.ExpiresInS, err = parseLife(c.flags.String("expires")); err != nil {
			return err
		}
	}
	cell, err := c.cell()
	if err != nil {
		return err
	}
	reply, err := cell.CreateKey(c.ctx, req)
	if err != nil {
		return err
	}
	if c.json {
		return respond(c, reply, nil)
	}
	// Standard output is the token alone, for $(...) and pipes.
	key := reply.Data
	c.notef("created key %s (%s, %s, %s); its token is shown only this once",
		render.Line(key.ID), render.Line(owner(key.Org)), render.Line(string(key.Tier)), render.Line(auth.JoinScopes(key.Scopes, ",")))
	_, err = fmt.Fprintln(c.Stdout, render.Line(key.Token))
	return err
}

// parseLife returns seconds.
func parseLife(text string) (int64, error) {
	if digits, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseInt(digits, 10, 32); err == nil && days > 0 {
			return days * 24 * 60 * 60, nil
		}
	} else if life, err := time.ParseDuration(text); err == nil && life >= time.Second {
		return int64(life / time.Second), nil
	}
	return 0, api.Errorf(api.CodeUsage, "--expires %q: give a time of a second or more, such as 12h or 90d", text)
}

func owner(org string) string { return cmp.Or(org, "shared pool") }

func runKeyList(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	reply, err := cell.ListKeys(c.ctx, api.OrgRequest{Org: c.flags.String("org")})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		rows := [][]string{{"ID", "NAME", "ORG", "TIER", "STATE", "SCOPES"}}
		for _, key := range reply.Data.Keys {
			rows = append(rows, []string{key.ID, key.Name, owner(key.Org), string(key.Tier), keyState(key), auth.JoinScopes(key.Scopes, ",")})
		}
		writeColumns(w, rows)
	})
}

func keyState(key api.Key) string {
	switch {
	case !key.RevokedAt.IsZero():
		return "revoked"
	case key.ExpiresAt.IsZero():
		return "active"
	case key.ExpiresAt.Before(time.Now()):
		return "expired"
	}
	return "until " + key.ExpiresAt.Format(time.RFC3339)
}

func writeColumns(w io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = render.Line(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // respond gathers the text in memory.
}

func runKeyRevoke(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	reply, err := cell.RevokeKey(c.ctx, api.KeyRequest{Key: c.arg(0)})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		fmt.Fprintf(w, "revoked key %s (%s)\n", render.Line(reply.Data.ID), render.Line(reply.Data.Name))
	})
}
