package mcp

import (
	"bytes"
	"encoding/json"

	"github.com/ciresk/ciresk/frontend/api"
)

// maxResultBytes stays under the 25,000 tokens that clients accept, even for text as dense as a log.
const maxResultBytes = 48 << 10

// encode leaves <, > and & as they are, since their escapes cost a model tokens.
func encode(v any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSpace(text.Bytes()), err
}

// merge returns one object with the fields of all parts, in their order. Of two with one name, the first stays.
func merge(parts ...any) (json.RawMessage, error) {
	body, seen := []byte("{"), map[string]bool{}
	for _, part := range parts {
		data, err := encode(part)
		if err != nil {
			return nil, err
		}
		fields := json.NewDecoder(bytes.NewReader(data))
		if _, err := fields.Token(); err != nil {
			return nil, err
		}
		for fields.More() {
			start := fields.InputOffset()
			token, err := fields.Token()
			if err != nil {
				return nil, err
			}
			if err := fields.Decode(new(json.RawMessage)); err != nil {
				return nil, err
			}
			if name, _ := token.(string); !seen[name] {
				seen[name] = true
				body = append(append(body, bytes.TrimPrefix(data[start:fields.InputOffset()], []byte(","))...), ',')
			}
		}
	}
	return append(bytes.TrimSuffix(body, []byte(",")), '}'), nil
}

// fit asks for less and less until the answer is small enough. The service's own cursor then says where to go on.
func fit[T any](amount int, ask func(amount int) (api.Reply[T], error)) (api.Reply[T], error) {
	for {
		reply, err := ask(amount)
		if err != nil {
			return reply, err
		}
		data, err := encode(reply.Data)
		if err != nil || len(data) <= maxResultBytes {
			return reply, err
		}
		if amount /= 2; amount == 0 {
			return reply, api.Errorf(api.CodeLimitExceeded, "one item alone is over the %d KiB that a result may hold; search for it with ci__job_logs and grep", maxResultBytes>>10)
		}
	}
}
