package worktree

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A config is the part of a repository's settings that matters here. It holds
// no URL as it was written, since that may carry a password.
type config struct {
	excludes, attributes string // the user's own files of rules
	ignoreCase           string
	crlf                 bool   // a checkout may change line ends without an attribute saying so
	checkout             string // a mark of the settings that shape a checkout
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
	v, err := f.recall("config "+r.gitDir, 0, h, usual, func() ([]string, []string, error) {
		c, files, err := readConfig(ctx, r, usual)
		return []string{c.excludes, c.attributes, c.ignoreCase, strconv.FormatBool(c.crlf), c.checkout, c.remote, c.remoteName, c.remotePath}, files, err
	})
	if err != nil {
		return config{}, err
	}
	return config{v[0], v[1], v[2], v[3] == "true", v[4], v[5], v[6], v[7]}, nil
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
	var checkout mark
	for i := 0; i+1 < len(items); i += 2 {
		origin := r.root
		if file, ok := strings.CutPrefix(items[i], "file:"); ok {
			dependsOn(under(r.root, file))
			origin = filepath.Dir(under(r.root, file))
		}
		key, value, _ := strings.Cut(items[i+1], "\n")
		section, rest, _ := strings.Cut(key, ".")
		switch {
		case key == "core.excludesfile":
			c.excludes = expand(r.root, value)
		case key == "core.attributesfile":
			c.attributes = expand(r.root, value)
		case key == "core.ignorecase":
			c.ignoreCase = value
		case key == "core.autocrlf" || key == "core.eol":
			c.crlf = c.crlf || !slices.Contains([]string{"false", "input", "lf"}, value)
			checkout = checkout.with(items[i+1])
		case section == "filter":
			checkout = checkout.with(items[i+1])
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
	c.checkout = strconv.FormatUint(uint64(checkout), 16)
	return c, files, nil
}

// expand resolves a path from a setting.
func expand(dir, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	return under(dir, path)
}
