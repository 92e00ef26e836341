package setup

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/hook"
)

// The entries start `ciresk ci mcp`, which finds the cell and its token as
// every command does. So they hold neither.
type server struct {
	Type    string   `json:"type,omitempty"`
	Command string   `json:"command"`
	Args    []string `json:"args"`
}

func (o Options) editServers(text string) (string, error) {
	d, err := parseDocument(text)
	if err != nil {
		return "", err
	}
	want := server{Type: "stdio", Command: o.Program, Args: []string{"ci", "mcp"}}
	var has server
	n := d.root.get("mcpServers", "ciresk")
	ours := json.Unmarshal(d.raw(n), &has) == nil && slices.Equal(has.Args, want.Args) && has.Command != ""
	switch {
	case o.Remove && ours:
		d.prune(n)
	case o.Remove, n != nil && !ours: // The user's own entry, as for a shared cell over HTTP, stays.
	case n == nil:
		servers, err := d.ensure("{}", "mcpServers")
		if err != nil {
			return "", err
		}
		d.add(servers, "ciresk", encode(want))
	case has.Command != want.Command:
		d.replace(n.get("command"), encode(want.Command))
	}
	return d.result(text), nil
}

func (o Options) editCodexConfig(text string) (string, error) {
	without, err := hashBlock.remove(text)
	if err != nil {
		return "", err
	}
	var config struct {
		Servers struct {
			Ciresk *struct{} `toml:"ciresk"`
		} `toml:"mcp_servers"`
	}
	if err := toml.Unmarshal([]byte(without), &config); err != nil {
		return "", fmt.Errorf("it is not valid TOML (%w); repair it first", err)
	}
	if o.Remove || config.Servers.Ciresk != nil {
		return without, nil
	}
	// Codex gives a server only the variables that its entry lists.
	variables := []string{home.Variable, connect.URLVariable, connect.TokenVariable, connect.InsecureVariable, "XDG_STATE_HOME", "DBUS_SESSION_BUS_ADDRESS"}
	text, err = hashBlock.put(text, strings.Join([]string{
		"[mcp_servers.ciresk]",
		"command = " + string(encode(o.Program)),
		`args = ["ci", "mcp"]`,
		"env_vars = " + strings.ReplaceAll(string(encode(variables)), ",", ", "),
	}, "\n"), len(text))
	if err == nil && toml.Unmarshal([]byte(text), &config) != nil {
		err = fmt.Errorf("its mcp_servers cannot take another table; run `ciresk ci setup %s --no-mcp`, and add the entry by hand", hook.Codex)
	}
	return text, err
}
