package wire

import (
	"fmt"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
)

// MaxEntries bounds the digests or blobs of one message, and so the statuses of its reply.
const MaxEntries = 250_000

// Codec is an encoding.CodecV2 for protobuf messages and for this package's own.
type Codec struct{}

// Name is the content subtype on the wire.
func (Codec) Name() string { return "proto" }

// A Loan is sent as its Message, whose bytes lie in a Buffer that then returns to [Pool].
type Loan struct {
	Message proto.Message
	Buffer  *[]byte
}

// Marshal encodes v.
func (c Codec) Marshal(v any) (mem.BufferSlice, error) {
	switch m := v.(type) {
	case *Loan:
		defer Pool.Put(m.Buffer)
		return c.Marshal(m.Message)
	case *Chunk:
		head := protowire.AppendVarint([]byte{tagChunkData}, uint64(m.Data.Len()))
		return mem.BufferSlice{mem.SliceBuffer(head), m.Data}, nil
	case proto.Message:
		buf := Pool.Get(proto.Size(m))
		var err error
		if *buf, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*buf)[:0], m); err != nil {
			return nil, err
		}
		return mem.BufferSlice{mem.NewBuffer(buf, Pool)}, nil
	}
	return nil, fmt.Errorf("cannot encode a %T", v)
}

// Unmarshal decodes data into v.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	buf := data.MaterializeToBuffer(Pool)
	if m, ok := v.(*Write); ok {
		return m.decode(buf)
	}
	defer buf.Free()
	switch m := v.(type) {
	case *repb.FindMissingBlobsRequest:
		return decodeDigests(buf.ReadOnlyData(), m, 2, &m.BlobDigests)
	case *repb.FindMissingBlobsResponse:
		return decodeDigests(buf.ReadOnlyData(), m, 2, &m.MissingBlobDigests)
	case *repb.BatchReadBlobsRequest:
		return decodeDigests(buf.ReadOnlyData(), m, 2, &m.Digests)
	case *repb.BatchUpdateBlobsRequest:
		return decodeUpdates(buf.ReadOnlyData(), m)
	case proto.Message:
		return cas.Decode(buf.ReadOnlyData(), m)
	}
	return fmt.Errorf("cannot decode a %T", v)
}

// divide calls take with each value of one length-delimited field, and decodes the other fields into m.
func divide(data []byte, m proto.Message, field protowire.Number, take func(value []byte) error) error {
	var rest []byte
	for fields := 0; len(data) > 0; fields++ {
		if fields > MaxEntries {
			return fmt.Errorf("the message has over %d entries; split it", MaxEntries)
		}
		number, kind, tag := protowire.ConsumeTag(data)
		if tag < 0 {
			return protowire.ParseError(tag)
		}
		n := protowire.ConsumeFieldValue(number, kind, data[tag:])
		if n < 0 {
			return protowire.ParseError(n)
		}
		if number != field || kind != protowire.BytesType {
			rest = append(rest, data[:tag+n]...)
		} else {
			value, _ := protowire.ConsumeBytes(data[tag:])
			if err := take(value); err != nil {
				return err
			}
		}
		data = data[tag+n:]
	}
	return proto.Unmarshal(rest, m)
}

const (
	hashChars     = 64
	tagDigestHash = 1<<3 | byte(protowire.BytesType)
	tagDigestSize = 2<<3 | byte(protowire.VarintType)
	tagChunkData  = 10<<3 | byte(protowire.BytesType)
)

// decodeDigests makes three allocations for the whole list, in place of two for each digest.
func decodeDigests(data []byte, m proto.Message, field protowire.Number, into *[]*repb.Digest) error {
	usual := len(data) / (hashChars + 4)
	slab, list, text := make([]repb.Digest, usual), make([]*repb.Digest, 0, usual), string(data)
	err := divide(data, m, field, func(value []byte) error {
		size, ok := usualDigest(value)
		if !ok {
			d := new(repb.Digest)
			list = append(list, d)
			return proto.Unmarshal(value, d)
		}
		d, at := &slab[0], cap(data)-cap(value)+2
		d.Hash, d.SizeBytes = text[at:at+hashChars], size
		slab, list = slab[1:], append(list, d)
		return nil
	})
	*into = list
	return err
}

func decodeUpdates(data []byte, m *repb.BatchUpdateBlobsRequest) error {
	var list []*repb.BatchUpdateBlobsRequest_Request
	err := divide(data, m, 2, func(value []byte) error {
		list = append(list, new(repb.BatchUpdateBlobsRequest_Request))
		return proto.Unmarshal(value, list[len(list)-1])
	})
	m.Requests = list
	return err
}

// usualDigest recognizes 64 characters of hash followed by a size. The hash is
// not checked for UTF-8 here; every reader checks it for hexadecimal.
func usualDigest(value []byte) (size int64, ok bool) {
	if len(value) < hashChars+4 || value[0] != tagDigestHash || value[1] != hashChars || value[hashChars+2] != tagDigestSize {
		return 0, false
	}
	v, n := protowire.ConsumeVarint(value[hashChars+3:])
	return int64(v), hashChars+3+n == len(value)
}
