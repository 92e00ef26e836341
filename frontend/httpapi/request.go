package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

func (x *exchange) openBody() (io.ReadCloser, error) {
	if x.r.ContentLength == 0 {
		return http.NoBody, nil
	}
	body := &watchedBody{exchange: x}
	switch coding := x.r.Header.Get("Content-Encoding"); coding {
	case "", "identity":
		return io.NopCloser(body), nil
	case route.Zstd:
		return route.Decompress(body)
	default:
		return nil, api.Errorf(api.CodeUsage, "unsupported Content-Encoding %.40q; use zstd or none", coding)
	}
}

// A watchedBody fails when its sender stalls or is no longer admitted.
type watchedBody struct {
	exchange *exchange
	ended    bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	x := b.exchange
	if b.ended {
		return 0, io.EOF
	}
	if x.ctx.Err() != nil {
		return 0, context.Cause(x.ctx)
	}
	_ = x.control.SetReadDeadline(time.Now().Add(route.Stall))
	n, err := x.r.Body.Read(p)
	if b.ended = errors.Is(err, io.EOF); b.ended {
		// From here on, a deadline would end the wait for the answer.
		_ = x.control.SetReadDeadline(time.Time{})
	}
	return n, err
}

func malformed(err error) error {
	return api.Errorf(api.CodeUsage, "malformed request: %v; %s describes the right form", err, OpenAPIPath)
}

func (x *exchange) framed() bool { return x.r.Header.Get("Content-Type") == route.TypeFrames }

// decode takes any body that is not framed for JSON, since curl calls what it sends a form.
func (x *exchange) decode(req any) error {
	source, size := io.LimitReader(x.body, route.MaxJSONBytes+1), x.r.ContentLength
	if x.framed() {
		d, err := route.ReadFrameHeader(x.body)
		if err != nil {
			return malformed(err)
		}
		source, size = io.LimitReader(x.body, d.Size), d.Size
	}
	var data []byte
	if size <= route.MaxJSONBytes {
		var err error
		if data, err = io.ReadAll(source); err != nil {
			return malformed(err)
		}
	}
	if max(size, int64(len(data))) > route.MaxJSONBytes {
		return route.TooLarge()
	}
	if len(data) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	// A misspelt no_cache, or a flag that this cell is too old to know, must not be dropped in silence.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(req); err != nil {
		return malformed(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return malformed(errors.New("text follows the JSON document"))
	}
	return nil
}
