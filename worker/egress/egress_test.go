package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

func TestHostRules(t *testing.T) {
	p := Policy{Hosts: []string{"Example.com", "*.wild.test", "port.test:8443", "[2001:db8::1]:443"}}
	for address, want := range map[string]bool{
		"example.com:443": true, "EXAMPLE.com.:22": true, "sub.example.com:443": false, "example.com.evil.test:443": false,
		"a.b.wild.test:80": true, "wild.test:80": false, "notwild.test:80": false,
		"port.test:8443": true, "port.test:443": false, "[2001:db8::1]:443": true, ":443": false,
	} {
		if got := p.AllowsName(splitHost(address)); got != want {
			t.Errorf("%s: allowed %t, want %t", address, got, want)
		}
	}
}

func TestPrivateAddresses(t *testing.T) {
	for want, addresses := range map[bool]string{
		true: "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 " +
			":: ::1 fe80::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::",
		false: "192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::c000:201",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if isPrivate(netip.MustParseAddr(address)) != want {
				t.Errorf("%s: private is %t", address, !want)
			}
		}
	}
}

// names resolves from a table of addresses joined by spaces.
func names(table map[string]string) func(context.Context, string) ([]netip.Addr, error) {
	return func(_ context.Context, host string) (addrs []netip.Addr, err error) {
		for address := range strings.FieldsSeq(table[host]) {
			addrs = append(addrs, netip.MustParseAddr(address))
		}
		if addrs == nil {
			err = errors.New("no such host")
		}
		return addrs, err
	}
}

// admit connects to nothing, so this table can name any address.
func TestAddressesAreJudgedAfterResolving(t *testing.T) {
	d := &Dialer{
		Policy:  Policy{Public: true, AllowPrivate: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}},
		Mirrors: func() []string { return []string{"mirror.test", "odd.test:8081", "blocked.test"} },
		Lookup: names(map[string]string{
			"public.test": "192.0.2.1", "inner.test": "10.0.0.1", "mixed.test": "10.0.0.1 192.0.2.1", "allowed.test": "::ffff:10.1.2.3",
			"mirror.test": "10.9.0.1", "files.test": "10.9.0.1", "odd.test": "10.9.0.2", "blocked.test": "127.0.0.1",
		}),
	}
	for _, c := range []struct{ address, direct, proxied string }{
		{"public.test:443", "[192.0.2.1]", "[192.0.2.1]"},
		{"inner.test:443", "refused", "refused"},
		{"10.0.0.1:443", "refused", "refused"},
		{"mixed.test:443", "[192.0.2.1]", "refused"},
		{"allowed.test:22", "[10.1.2.3]", "[10.1.2.3]"},
		{"mirror.test:443", "[10.9.0.1]", "[10.9.0.1]"},
		{"files.test:443", "[10.9.0.1]", "[10.9.0.1]"},
		{"mirror.test:22", "refused", "refused"},
		{"odd.test:8081", "[10.9.0.2]", "[10.9.0.2]"},
		{"odd.test:443", "refused", "refused"},
		{"blocked.test:443", "refused", "refused"},
		{"unknown.test:443", "no such host", "[]"},
		{"0x7f.1:443", "no such host", "no such host"},
		{"intranet:443", "no such host", "no such host"},
	} {
		for proxied, want := range map[bool]string{false: c.direct, true: c.proxied} {
			host, port := splitHost(c.address)
			addrs, err := d.admit(t.Context(), host, port, proxied)
			got := fmt.Sprint(addrs)
			if _, refused := errors.AsType[*RefusedError](err); refused {
				got = "refused"
			} else if err != nil {
				got = err.Error()
			}
			if got != want {
				t.Errorf("%s, proxied %t: got %s, want %s", c.address, proxied, got, want)
			}
		}
	}
}

func TestARefusedNameIsNotResolved(t *testing.T) {
	d := &Dialer{Lookup: func(context.Context, string) ([]netip.Addr, error) {
		t.Error("the name went to the resolver, which is a way to leak data")
		return nil, errors.New("no such host")
	}}
	if _, err := d.admit(t.Context(), "stolen-data.example.com", "443", false); err == nil {
		t.Error("the zero policy allowed a host")
	}
}

var loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}

func direct(*http.Request) (*url.URL, error) { return nil, nil }

func serve(t *testing.T, d *Dialer) (*Proxy, *url.URL) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := Serve(l, d)
	t.Cleanup(p.Close)
	return p, &url.URL{Scheme: "http", Host: l.Addr().String()}
}

// origins returns a plain and a TLS server's URL under the name example.com, and a client for them.
func origins(t *testing.T, via *url.URL) (urls []string, get func(string) string) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "hello ", r.URL.RawQuery, r.Header.Get("Proxy-Authorization"))
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	client := &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyURL(via), TLSClientConfig: secure.Client().Transport.(*http.Transport).TLSClientConfig,
	}}
	for _, s := range []*httptest.Server{plain, secure} {
		t.Cleanup(s.Close)
		urls = append(urls, strings.Replace(s.URL, "127.0.0.1", "example.com", 1))
	}
	return urls, func(url string) string {
		response, err := client.Get(url)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.Status + " " + string(body)
	}
}

func TestProxyServesAllowedHostsAndReportsTheRest(t *testing.T) {
	p, via := serve(t, &Dialer{
		Policy: Policy{Hosts: []string{"example.com"}, AllowPrivate: loopback}, Upstream: direct,
		Lookup: names(map[string]string{"example.com": "127.0.0.1"}),
	})
	urls, get := origins(t, via)
	for _, url := range urls {
		if got := get(url + "/?a;b"); got != "200 OK hello a;b" {
			t.Errorf("%s: %s", url, got)
		}
	}
	for _, url := range []string{"http://other.test", "https://other.test", "https://third.test:8443"} {
		if got := get(url); !strings.Contains(got, "Forbidden") {
			t.Errorf("%s: %s", url, got)
		}
	}
	var refused []string
	for _, r := range append(p.TakeRefusals(), p.TakeRefusals()...) {
		refused = append(refused, r.Name())
	}
	if got := fmt.Sprint(refused); got != "[other.test third.test:8443]" {
		t.Errorf("refused %s", got)
	}
}

func TestTheWorkersOwnProxyCarriesTheTrafficWithItsCredentials(t *testing.T) {
	// Only the upstream proxy can resolve the name, as on many company networks.
	inner, _ := serve(t, &Dialer{
		Policy: Policy{Public: true, AllowPrivate: loopback}, Upstream: direct, Lookup: names(map[string]string{"example.com": "127.0.0.1"}),
	})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6cHc=" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		inner.server.Handler.ServeHTTP(w, r)
	}))
	t.Cleanup(upstream.Close)
	_, via := serve(t, &Dialer{
		Policy: Policy{Public: true}, Lookup: names(nil),
		Upstream: http.ProxyURL(&url.URL{Scheme: "http", User: url.UserPassword("me", "pw"), Host: upstream.Listener.Addr().String()}),
	})
	urls, get := origins(t, via)
	for _, url := range urls {
		if got := get(url); got != "200 OK hello " {
			t.Errorf("%s: %s", url, got)
		}
		if got := get(strings.Replace(url, "example.com", "127.0.0.1", 1)); !strings.Contains(got, "Forbidden") {
			t.Errorf("a private address went to the upstream proxy: %s", got)
		}
	}
}

func TestADeadAddressIsPassedOver(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	live := netip.MustParseAddrPort(l.Addr().String())
	conn, err := dialFirst(t.Context(), []netip.Addr{{}, live.Addr(), live.Addr()}, live.Port())
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}
