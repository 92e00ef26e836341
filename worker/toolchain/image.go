package toolchain

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/ciresk/ciresk/execution/lease"
)

// defaultImagePath is what container runtimes give an image that sets no PATH.
const defaultImagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

type puller struct {
	transport http.RoundTripper
	mayLogIn  func(org string) bool
}

func (p puller) options(ctx context.Context, logIn bool) []remote.Option {
	opts := []remote.Option{
		remote.WithContext(ctx), remote.WithTransport(p.transport), remote.WithUserAgent("ciresk"),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}),
	}
	if logIn {
		opts = append(opts, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	return opts
}

func (s *Set) resolveImage(ctx context.Context, by Asker, text string) (Resolved, error) {
	ref, err := name.ParseReference(strings.TrimPrefix(text, "docker://"))
	if err != nil {
		return Resolved{}, unusable("image %q: use the form REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST", text)
	}
	if s.images.transport == nil {
		return Resolved{}, unusable("image %s: this worker pulls no images", text)
	}
	key := lease.PropImage + "=" + text
	if it, ok := s.shelf.use(key); ok && s.shelf.dueForCheck(key) {
		s.recheck(ctx, it)
	}
	logIn := !by.Untrusted && s.images.mayLogIn != nil && s.images.mayLogIn(by.Org)
	it, err := s.shelf.fetch(ctx, key, rights{logIn, by.Untrusted}, func(ctx context.Context, dir string) (item, error) {
		return s.images.pull(ctx, ref, logIn, dir)
	})
	if isRefusal(err) || err == nil && it.Private && !logIn {
		return Resolved{}, unusable("image %s does not exist, or needs a login that this worker does not have for your organization and tier; check the name and tag", text)
	}
	if err != nil {
		return Resolved{}, fmt.Errorf("pull image %s: %w", text, err)
	}
	env := parseEnviron(append([]string{"PATH=" + defaultImagePath}, it.Env...))
	path := filepath.SplitList(env["PATH"])
	delete(env, "PATH")
	return Resolved{Path: path, Env: env.list(), RootFS: s.shelf.path(it)}, nil
}

// pull tries without a login first, which tells whether anyone may have the image.
func (p puller) pull(ctx context.Context, ref name.Reference, logIn bool, dir string) (item, error) {
	var it item
	desc, err := remote.Get(ref, p.options(ctx, false)...)
	if err != nil && logIn {
		it.Private = true
		desc, err = remote.Get(ref, p.options(ctx, true)...)
	}
	if err != nil {
		return it, err
	}
	image, err := desc.Image()
	if err != nil {
		return it, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return it, err
	}
	if config.Architecture != "" && config.Architecture != runtime.GOARCH {
		return it, unusable("it is built for %s, and this worker is %s", config.Architecture, runtime.GOARCH)
	}
	layers, err := image.Layers()
	if err != nil {
		return it, err
	}
	it.Identity, it.Env = desc.Digest.String(), config.Config.Env
	if _, movable := ref.(name.Tag); movable {
		it.Tag = ref.Name()
	}
	return it, unpack(layers, dir)
}

// recheck retires an image whose tag has moved. While the registry cannot be
// reached, the copy on disk stays in use.
func (s *Set) recheck(ctx context.Context, it item) {
	ref, err := name.ParseReference(it.Tag)
	if err != nil || s.images.transport == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if desc, err := remote.Head(ref, s.images.options(ctx, it.Private)...); err == nil && desc.Digest.String() != it.Identity {
		s.shelf.retire(it)
	}
}

func isRefusal(err error) bool {
	reply, ok := errors.AsType[*transport.Error](err)
	return ok && (reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden || reply.StatusCode == http.StatusNotFound)
}
