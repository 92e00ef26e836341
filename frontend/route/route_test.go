package route_test

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/route"
)

func sample(t *testing.T, v reflect.Value) {
	switch field := v.Addr().Interface().(type) {
	case *cas.Digest:
		*field = cas.Sum([]byte("blob"))
	case **int64:
		*field = new(int64) // An offset of 0 is not the same as none.
	default:
		switch v.Kind() {
		case reflect.String:
			v.SetString("é/../a b?&%#{name}")
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Int, reflect.Int64:
			v.SetInt(-7)
		default:
			t.Fatalf("a %s cannot travel in a URL; make the route a POST", v.Type())
		}
	}
}

func TestEveryParameterReachesItsRouteUnchanged(t *testing.T) {
	mux := http.NewServeMux()
	var got any
	for _, info := range route.All() {
		mux.HandleFunc(info.Method+" "+route.Prefix+info.Path, func(_ http.ResponseWriter, r *http.Request) {
			got = reflect.New(info.Request).Interface()
			if err := info.Bind(r, got); err != nil {
				t.Errorf("%s: %v", info.Name, err)
			}
		})
	}
	for _, info := range route.All() {
		sent := reflect.New(info.Request)
		for _, p := range info.Params() {
			sample(t, sent.Elem().FieldByIndex(p.Field.Index))
		}
		target, err := info.Target(sent.Elem().Interface())
		if err != nil {
			t.Fatal(err)
		}
		got = nil
		mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(info.Method, target, nil))
		if !reflect.DeepEqual(got, sent.Interface()) {
			t.Errorf("%s: sent %+v as %s, got %+v", info.Name, sent, target, got)
		}
	}
}

func TestReboundTellsAProxyFromAWebPage(t *testing.T) {
	for _, c := range []struct {
		local, host, public string
		want                bool
	}{
		{"127.0.0.1", "127.0.0.1:80", "", false},
		{"::1", "[::1]:80", "", false},
		{"127.0.0.1", "localhost", "https://ci.example", false},
		{"127.0.0.1", "CI.example", "https://ci.example", false},
		{"192.0.2.1", "any.example", "", false},
		{"127.0.0.1", "page.example:80", "", true},
		{"127.0.0.1", "page.example", "https://ci.example", true},
		{"127.0.0.1", "", "", true},
	} {
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(c.local)})
		r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
		r.Host = c.host
		if got := (route.Site{PublicURL: c.public}).Rebound(r); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func FuzzFrameHeader(f *testing.F) {
	f.Add(route.AppendFrameHeader(nil, cas.Empty))
	f.Add(bytes.Repeat([]byte{0xff}, route.FrameHeaderBytes))
	f.Fuzz(func(t *testing.T, data []byte) {
		d, err := route.ReadFrameHeader(bytes.NewReader(data))
		if err == nil && (d.Size < 0 || !bytes.HasPrefix(data, route.AppendFrameHeader(nil, d))) {
			t.Fatalf("read %s from %x", d, data)
		}
	})
}
