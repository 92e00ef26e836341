package cas

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A message may have freeFields strings and messages in it, and one more for
// each bytesPerField of its size. Real trees and results are sparser than that.
const (
	freeFields    = 500_000
	bytesPerField = 16
	maxNesting    = 32
)

// Decode is [proto.Unmarshal] for data from a client. It refuses a flood of
// empty entries, each of which is 2 bytes on the wire and about 100 in memory.
func Decode(data []byte, m proto.Message) error {
	if len(data) > 2*freeFields {
		left := freeFields + len(data)/bytesPerField
		if countFields(data, m.ProtoReflect().Descriptor(), 0, &left); left < 0 {
			return fmt.Errorf("it has too many entries for its %d bytes", len(data))
		}
	}
	return proto.Unmarshal(data, m)
}

// countFields stops at malformed data, where decoding will stop too.
func countFields(data []byte, message protoreflect.MessageDescriptor, depth int, left *int) {
	for len(data) > 0 && *left >= 0 {
		number, kind, n := protowire.ConsumeField(data)
		if n < 0 {
			return
		}
		if kind == protowire.BytesType {
			*left--
			if field := message.Fields().ByNumber(number); field != nil && field.Message() != nil && depth < maxNesting {
				_, _, tag := protowire.ConsumeTag(data)
				value, _ := protowire.ConsumeBytes(data[tag:])
				countFields(value, field.Message(), depth+1, left)
			}
		}
		data = data[n:]
	}
}
