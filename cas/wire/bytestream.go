package wire

import (
	"fmt"
	"path"
	"strings"

	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/mem"

	"github.com/ciresk/ciresk/cas"
)

// ChunkBytes is how much of a blob one ByteStream message carries.
const ChunkBytes = 256 << 10

// A Chunk is sent as a ReadResponse. Its Data is freed once it is on the wire.
type Chunk struct{ Data mem.Buffer }

// A Write is received as a WriteRequest whose Data is valid until Free, or until the next message is received into it.
type Write struct {
	Request bspb.WriteRequest
	buf     mem.Buffer
}

func (w *Write) decode(buf mem.Buffer) error {
	w.Free()
	w.buf = buf
	var data []byte
	err := divide(buf.ReadOnlyData(), &w.Request, 10, func(value []byte) error {
		data = value
		return nil
	})
	w.Request.Data = data
	return err
}

// Free gives up the message's buffer.
func (w *Write) Free() {
	if w.buf != nil {
		w.buf.Free()
		w.buf, w.Request.Data = nil, nil
	}
}

// A Resource is what a ByteStream name refers to.
type Resource struct {
	Digest cas.Digest
	// Upload is the client's id of an upload, and empty for a download.
	Upload string
	Zstd   bool
}

// Name spells r out for an instance.
func (r Resource) Name(instance string) string {
	kind := "blobs"
	if r.Zstd {
		kind = "compressed-blobs/zstd"
	}
	if r.Upload != "" {
		kind = "uploads/" + r.Upload + "/" + kind
	}
	return path.Join(instance, kind, r.Digest.String())
}

const maxNameBytes = 4096

// ParseResource goes by the reserved words, since the instance name before them
// and an upload's metadata after them may hold slashes.
func ParseResource(name string, upload bool) (Resource, error) {
	var r Resource
	rest := name
	next := func() (part string) {
		part, rest, _ = strings.Cut(rest, "/")
		return part
	}
	word := next()
	for word != "uploads" && word != "blobs" && word != "compressed-blobs" && rest != "" {
		word = next()
	}
	if word == "uploads" {
		r.Upload, word = next(), next()
	}
	if r.Zstd = word == "compressed-blobs"; r.Zstd {
		if compressor := next(); compressor != "zstd" {
			return r, fmt.Errorf("%w: compressor %.40q: only zstd is supported", cas.ErrInvalid, compressor)
		}
	}
	if len(name) > maxNameBytes || upload != (r.Upload != "") || !r.Zstd && word != "blobs" {
		want := "[INSTANCE/]blobs/HASH/SIZE"
		if upload {
			want = "[INSTANCE/]uploads/UUID/blobs/HASH/SIZE"
		}
		return r, fmt.Errorf("%w: resource name %.200q: want %s", cas.ErrInvalid, name, want)
	}
	hash := next()
	if hash == "sha256" {
		hash = next()
	}
	var err error
	r.Digest, err = cas.ParseDigest(hash + "/" + next())
	return r, err
}
