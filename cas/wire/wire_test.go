package wire

import (
	"bytes"
	"errors"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
)

func TestResourceNamesAreParsedByTheirReservedWords(t *testing.T) {
	d := cas.Sum([]byte("x"))
	for name, want := range map[string]Resource{
		"blobs/" + d.String():                                   {Digest: d},
		"/blobs/" + d.String():                                  {Digest: d},
		"a/b/c/compressed-blobs/zstd/" + d.String():             {Digest: d, Zstd: true},
		"a/uploads/u/blobs/" + d.String() + "/more/blobs/words": {Digest: d, Upload: "u"},
		"uploads/u/compressed-blobs/zstd/" + d.String():         {Digest: d, Upload: "u", Zstd: true},
	} {
		for _, name := range []string{name, want.Name("x/y")} {
			if got, err := ParseResource(name, want.Upload != ""); err != nil || got != want {
				t.Errorf("%s: got %+v, %v", name, got, err)
			}
		}
	}
	for _, name := range []string{"", "blobs", "blobs/" + d.Hex(), "blobs/" + d.Hex() + "/-1", "blobs/blake3/" + d.String(),
		"compressed-blobs/gzip/" + d.String(), "uploads/u/blobs/" + d.String(), d.String()} {
		if _, err := ParseResource(name, false); !errors.Is(err, cas.ErrInvalid) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestAFloodOfEmptyEntriesIsRefused(t *testing.T) {
	flood := mem.BufferSlice{mem.SliceBuffer(bytes.Repeat([]byte{2<<3 | 2, 0}, 2*MaxEntries))}
	for _, m := range []proto.Message{&repb.FindMissingBlobsRequest{}, &repb.BatchUpdateBlobsRequest{}} {
		if err := (Codec{}).Unmarshal(flood, m); err == nil {
			t.Errorf("a %T was decoded", m)
		}
	}
}

// FuzzCodec holds the hand-written decoders to the generated ones.
func FuzzCodec(f *testing.F) {
	d := cas.Sum([]byte("x")).Proto()
	for _, m := range []proto.Message{
		&repb.BatchReadBlobsRequest{InstanceName: "i", Digests: []*repb.Digest{d, cas.Empty.Proto(), {Hash: "short", SizeBytes: -1}, d}, DigestFunction: 1},
		&bspb.WriteRequest{ResourceName: "r", WriteOffset: 5, Data: make([]byte, 2000), FinishWrite: true},
		&repb.BatchUpdateBlobsRequest{InstanceName: "i", Requests: []*repb.BatchUpdateBlobsRequest_Request{{Digest: d, Data: []byte("x"), Compressor: 1}, {}}},
	} {
		data, _ := proto.Marshal(m)
		f.Add(data)
		f.Add(data[:len(data)-3])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		agree := func(into any, got proto.Message) {
			want := got.ProtoReflect().New().Interface()
			err := Codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:len(data)/2]), mem.SliceBuffer(data[len(data)/2:])}, into)
			if proto.Unmarshal(data, want) != nil {
				return
			}
			if err != nil || !proto.Equal(got, want) {
				t.Fatalf("got %v, %v; want %v", got, err, want)
			}
		}
		for _, m := range []proto.Message{&repb.FindMissingBlobsRequest{}, &repb.FindMissingBlobsResponse{}, &repb.BatchReadBlobsRequest{}, &repb.BatchUpdateBlobsRequest{}} {
			agree(m, m)
		}
		var w Write
		agree(&w, &w.Request)
	})
}
