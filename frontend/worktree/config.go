package worktree

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A config is the part of a repository's settings that matters here. It holds
// no URL as it was written, since that may carry a password.
type config struct {
	excludes, attributes string // the user's own files of rules
	ignoreCase           string
	autoCRLF, eol        string
	filters              string // a mark of their definitions
	sparse, promisor     string // whether only some files are checked out, and downloaded
	remote               string // the remote that the repository is named after
	remoteName           string // as [RepoName] gives it, or
	remotePath           string // where it lies on this machine
}

// rules marks the ignore rules that no .gitignore holds.
func (c config) rules(r repo, h horizon) mark {
	return mark(0).with(c.ignoreCase).withFiles(h, r.shared("info/exclude"), c.excludes)
}

func (f *facts) config(ctx context.Context, r repo, h horizon) (config, error) {
	usual := usualConfigFiles(r)
	v, err := f.recall("settings "+r.gitDir, 0, h, usual, func() ([]string, []string, error) {
		c, files, err := readConfig(ctx, r, usual)
		var values []string
		for _, field := range c.fields() {
			values = append(values, *field)
		}
		return values, files, err
	})
	var c config
	for i, value := range v {
		*c.fields()[i] = value
	}
	return c, err
}

// fields are in the order in which they are remembered.
func (c *config) fields() []*string {
	return []*string{&c.excludes, &c.attributes, &c.ignoreCase, &c.autoCRLF, &c.eol, &c.filters, &c.sparse, &c.promisor, &c.remote, &c.remoteName, &c.remotePath}
}

func isOn(value string) bool {
	return !slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(value))
}

// crlf reports whether a checkout may change line ends without an eol attribute saying so.
func (c config) crlf() bool {
	return isOn(c.autoCRLF) && c.autoCRLF != "input" || c.eol == "crlf" || runtime.GOOS == "windows"
}

func userGitFile(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")), "git", name)
}

// usualConfigFiles are those that git would read if they came to exist.
func usualConfigFiles(r repo) []string {
	return []string{
		cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"),
		cmp.Or(os.Getenv("GIT_CONFIG_GLOBAL"), filepath.Join(os.Getenv("HOME"), ".gitconfig")),
		userGitFile("config"), r.shared("config"), r.own("config.worktree"),
	}
}

func readConfig(ctx context.Context, r repo, files []string) (config, []string, error) {
	items, err := git(ctx, r.root, "config", "--list", "--show-origin", "-z").fields()
	if err != nil {
		return config{}, nil, err
	}
	files = slices.Clone(files)
	dependsOn := func(file string) {
		if !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	c := config{excludes: userGitFile("ignore"), attributes: userGitFile("attributes")}
	var filters mark
	for i := 0; i+1 < len(items); i += 2 {
		origin := r.root
		if file, ok := strings.CutPrefix(items[i], "file:"); ok {
			dependsOn(under(r.root, file))
			origin = filepath.Dir(under(r.root, file))
		}
		key, value, hasValue := strings.Cut(items[i+1], "\n")
		if !hasValue {
			value = "true"
		}
		section, rest, _ := strings.Cut(key, ".")
		switch {
		case key == "core.excludesfile":
			c.excludes = expand(r.root, value)
		case key == "core.attributesfile":
			c.attributes = expand(r.root, value)
		case key == "core.ignorecase":
			c.ignoreCase = value
		case key == "core.autocrlf":
			c.autoCRLF = value
		case key == "core.eol":
			c.eol = value
		case key == "core.sparsecheckout":
			c.sparse = value
		case section == "remote" && strings.HasSuffix(rest, ".promisor"):
			c.promisor = value
		case section == "filter":
			filters = filters.with(items[i+1])
		case strings.HasPrefix(section, "include") && strings.HasSuffix(key, ".path"):
			dependsOn(expand(origin, value))
			if strings.HasPrefix(rest, "onbranch:") {
				dependsOn(r.own("HEAD"))
			}
		case section == "remote" && strings.HasSuffix(rest, ".url"):
			if name := strings.TrimSuffix(rest, ".url"); c.remote == "" || name == "origin" && c.remote != name {
				c.remote, c.remoteName, c.remotePath = name, RepoName(value), ""
				if c.remoteName == "" {
					c.remotePath = under(r.root, strings.TrimPrefix(value, "file://"))
				}
			}
		}
	}
	c.filters = strconv.FormatUint(uint64(filters), 16)
	return c, files, nil
}

// expand resolves a path from a setting.
func expand(dir, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	return under(dir, path)
}
