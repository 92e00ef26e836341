package httpapi

import (
	"errors"
	"io"
	"mime"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
)

const artifactURLLife = 15 * time.Minute

type artifactClaim struct {
	Org    string     `json:"o"`
	Digest cas.Digest `json:"d"`
}

// artifactSeal includes the file's name, so that a URL cannot be altered to offer the content under another.
func artifactSeal(name string) auth.Seal[artifactClaim] {
	return auth.Seal[artifactClaim]("artifact " + name)
}

// ArtifactSigner returns a function that makes expiring URLs, below cellURL, that need no token.
func ArtifactSigner(store *auth.Store, cellURL string) func(org string, d cas.Digest, name string) (string, time.Time) {
	prefix, _, _ := strings.Cut(strings.TrimRight(cellURL, "/")+route.Prefix+route.Artifact.Path, "{")
	return func(org string, d cas.Digest, name string) (string, time.Time) {
		name = path.Base(name)
		expires := time.Now().Add(artifactURLLife).Truncate(time.Second).UTC()
		return prefix + artifactSeal(name).Sign(store, artifactClaim{org, d}, expires) + "/" + url.PathEscape(name), expires
	}
}

func (s *Server) serveArtifact(x *exchange, req route.SignedFile) error {
	claim, ok := artifactSeal(req.Name).Verify(s.Auth, req.Signed)
	if !ok {
		return api.Errorf(api.CodeForbidden, "this URL has expired or was altered; get a new one with `ciresk ci artifacts JOB`")
	}
	r, err := s.Storage.Blobs(claim.Org).Open(x.ctx, claim.Digest, 0)
	if errors.Is(err, cas.ErrNotFound) {
		return api.Errorf(api.CodeNotFound, "the artifact has been evicted; run its job again")
	}
	if err != nil {
		return err
	}
	defer r.Close()
	x.downloading = true
	setDownloadHeaders(x.w.Header(), route.TypeBytes)
	x.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": req.Name}))
	x.w.Header().Set("Content-Length", strconv.FormatInt(claim.Digest.Size, 10))
	_, err = io.Copy(x, r)
	return err
}
