package toolchain

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/execution/lease"
)

// maxPins bounds the toolchains of one action.
const maxPins = 16

// ErrUnusable marks a pin that no retry will satisfy: the manifest or the
// worker's set-up has to change.
var ErrUnusable = errors.New("unusable toolchain")

type unusableError struct{ error }

func (unusableError) Is(target error) bool { return target == ErrUnusable }

func unusable(format string, args ...any) error { return unusableError{fmt.Errorf(format, args...)} }

// Resolved is what an action's pins add to its sandbox.
type Resolved struct {
	// Path goes before the host's. With an image, it is the whole PATH.
	Path []string
	// Env holds NAME=VALUE, and overrides the host's.
	Env []string
	// Mounts are folders to show read-only at the same path.
	Mounts []string
	// RootFS is the unpacked image, or "". Tasks share it, so it must be read-only.
	RootFS string
}

// A pin asks for a version of a tool. "1.20" stands for any 1.20.x.
type pin struct{ name, version string }

func (p pin) String() string { return p.name + "@" + p.version }
func (p pin) key() string    { return lease.PropToolchain + "=" + p.String() }

// Neither part can start an option, name a channel or hold an operator.
var pinPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([a-z0-9][a-z0-9._-]{0,63})@([0-9][0-9A-Za-z._]{0,31})$`)
})

func parsePin(text string) (pin, error) {
	m := pinPattern().FindStringSubmatch(text)
	// The three names are other parts of an action's key, which a pin would replace.
	if m == nil || slices.Contains([]string{"system", "platform", "image"}, m[1]) || isPackageFile(text) {
		return pin{}, unusable(`toolchain %q: use a package name in lower case and a version number, as in go: "1.24"`, text)
	}
	return pin{name: m[1], version: m[2]}, nil
}

// isPackageFile reports whether micromamba would take text for a file's path.
func isPackageFile(text string) bool {
	return strings.Contains(text, ".conda") || strings.Contains(text, ".tar")
}

// hostPins maps every pin that the host satisfies to its install: the default
// one if that fits, else the newest.
func (snap *snapshot) hostPins() map[pin]install {
	installs := slices.Clone(snap.Installs)
	slices.SortStableFunc(installs, func(a, b install) int {
		switch {
		case a.Default && !b.Default:
			return 1
		case b.Default && !a.Default:
			return -1
		}
		return slices.CompareFunc(strings.Split(a.Version, "."), strings.Split(b.Version, "."), compareNumbers)
	})
	pins := map[pin]install{}
	for _, i := range installs {
		pins[pin{i.Name, i.Version}] = i
		if strings.Trim(i.Version, "0123456789.") != "" {
			continue
		}
		for end, c := range i.Version {
			if c == '.' {
				pins[pin{i.Name, i.Version[:end]}] = i
			}
		}
	}
	return pins
}

func compareNumbers(a, b string) int {
	if len(a) != len(b) {
		return len(a) - len(b)
	}
	return strings.Compare(a, b)
}

// Pins gives the identity of every pin that can be used without a download,
// keyed as [lease.Offer] wants.
func (s *Set) Pins() map[string]string {
	pins := map[string]string{}
	for _, it := range s.shelf.all() {
		pins[it.Key] = it.Identity
		if s.shelf.dueForCheck(it.Key) {
			s.shelf.background(func(ctx context.Context) { s.recheck(ctx, it) })
		}
	}
	for p, i := range s.snapshot().hostPins() {
		pins[p.key()] = i.identity()
	}
	return pins
}

// An Asker is whose work needs a pin. Untrusted work gets none of the worker's
// registry logins, and cannot take the last of its room.
type Asker struct {
	Org       string
	Untrusted bool
}

// Resolve makes the platform's pins ready. Callers that ask for the same pin
// share one download, which goes on if they give up.
func (s *Set) Resolve(ctx context.Context, by Asker, p *repb.Platform) (Resolved, error) {
	texts, images := lease.Values(p, lease.PropToolchain), lease.Values(p, lease.PropImage)
	switch {
	case len(images) > 1:
		return Resolved{}, unusable("the action names %d images; name one", len(images))
	case len(images) == 1 && len(texts) > 0:
		return Resolved{}, unusable("the task has both an image and toolchains; put the tools in the image, or drop it")
	case len(images) == 1:
		return s.resolveImage(ctx, by, images[0])
	case len(texts) > maxPins:
		return Resolved{}, unusable("the task pins %d toolchains; the limit is %d", len(texts), maxPins)
	}
	var languagePins, otherPins []pin
	seen := map[string]bool{}
	for _, text := range texts {
		p, err := parsePin(text)
		if err != nil {
			return Resolved{}, err
		}
		if seen[p.name] {
			return Resolved{}, unusable("toolchain %s is pinned twice; keep one version", p.name)
		}
		seen[p.name] = true
		if slices.ContainsFunc(languages(), func(l language) bool { return l.name == p.name }) {
			languagePins = append(languagePins, p)
		} else {
			otherPins = append(otherPins, p)
		}
	}
	// Languages come first: another package may bring its own interpreter along.
	var r Resolved
	for _, p := range append(languagePins, otherPins...) {
		if err := s.addPin(ctx, by, &r, p); err != nil {
			return Resolved{}, err
		}
	}
	return r, nil
}

func (s *Set) addPin(ctx context.Context, by Asker, r *Resolved, p pin) error {
	if p.name == "go" {
		r.Env = append(r.Env, "GOTOOLCHAIN=local") // Or go.mod could swap the pinned compiler for another.
	}
	if i, ok := s.snapshot().hostPins()[p]; ok {
		// A folder that all tools share is on PATH already, and would hide other pins.
		if dir := filepath.Dir(i.Program); !slices.Contains([]string{"/bin", "/usr/bin", "/usr/local/bin"}, dir) {
			r.Path = append(r.Path, dir)
		}
		if p.name == "java" {
			r.Env = append(r.Env, "JAVA_HOME="+filepath.Join(realPath(i.Program), "../.."))
		}
		return nil
	}
	it, err := s.shelf.fetch(ctx, p.key(), rights{untrusted: by.Untrusted}, func(ctx context.Context, dir string) (item, error) {
		return s.provision(ctx, p, dir)
	})
	if err != nil {
		return err
	}
	dir := s.shelf.path(it)
	r.Path, r.Env, r.Mounts = append(r.Path, filepath.Join(dir, "bin")), append(r.Env, it.Env...), append(r.Mounts, dir)
	return nil
}
