package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/proxy"
)

const dialTimeout = 30 * time.Second

// A Dialer connects only where its policy allows.
type Dialer struct {
	Policy Policy
	// Mirrors returns the hosts that the operator has pointed this machine's
	// package managers at. Their addresses may be reached although private, by
	// any name that the policy allows: a client that can connect to one picks
	// the name that it asks for anyway. It is called only when that matters.
	Mirrors func() []string
	// Upstream names the proxy for a request. Nil means [http.ProxyFromEnvironment].
	Upstream func(*http.Request) (*url.URL, error)
	// Lookup resolves a name. Nil means the system's resolver.
	Lookup func(ctx context.Context, host string) ([]netip.Addr, error)
}

// Transport returns an HTTP transport that obeys the policy, on redirects too.
func (d *Dialer) Transport() http.RoundTripper { return d.transport() }

func (d *Dialer) transport() *transport {
	base := func() *http.Transport {
		return &http.Transport{ForceAttemptHTTP2: true, DisableCompression: true, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: dialTimeout}
	}
	t := &transport{dialer: d, tunnelled: base(), forwarded: base()}
	t.tunnelled.DialContext = d.DialContext
	t.forwarded.Proxy = func(r *http.Request) (*url.URL, error) { return d.upstream("http", r.URL.Host) }
	return t
}

// A transport hands plain HTTP to an upstream proxy as a request, since most refuse a tunnel to port 80.
type transport struct {
	dialer               *Dialer
	tunnelled, forwarded *http.Transport
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "http" {
		return t.tunnelled.RoundTrip(r)
	}
	upstream, err := t.dialer.upstream("http", r.URL.Host)
	if err == nil && upstream == nil {
		return t.tunnelled.RoundTrip(r)
	}
	if host, port := splitHost(r.URL.Host); err == nil {
		_, err = t.dialer.admit(r.Context(), host, cmp.Or(port, "80"), true)
	}
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	return t.forwarded.RoundTrip(r)
}

func (t *transport) CloseIdleConnections() {
	t.tunnelled.CloseIdleConnections()
	t.forwarded.CloseIdleConnections()
}

func (d *Dialer) upstream(scheme, address string) (*url.URL, error) {
	choose := d.Upstream
	if choose == nil {
		choose = http.ProxyFromEnvironment
	}
	return choose(&http.Request{URL: &url.URL{Scheme: scheme, Host: address}})
}

// DialContext opens a TCP connection, or fails with a [*RefusedError].
func (d *Dialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	host, port := splitHost(address)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("%q is not HOST:PORT", address)
	}
	scheme := "https"
	if port = strconv.FormatUint(number, 10); port == "80" {
		scheme = "http"
	}
	upstream, err := d.upstream(scheme, address)
	if err != nil {
		return nil, err
	}
	addrs, err := d.admit(ctx, host, port, upstream != nil)
	if err != nil {
		return nil, err
	}
	if upstream != nil {
		return tunnel(ctx, upstream, net.JoinHostPort(host, port))
	}
	return dialFirst(ctx, addrs, uint16(number))
}

// admit returns the addresses of host that may be dialled. Behind a proxy,
// which resolves names itself, all that we can see must be fit; a name that
// only the proxy knows is left to it.
func (d *Dialer) admit(ctx context.Context, host, port string, proxied bool) ([]netip.Addr, error) {
	if !d.Policy.AllowsName(host, port) {
		return nil, &RefusedError{Host: host, Port: port}
	}
	addrs, err := d.resolve(ctx, host)
	if err != nil {
		if proxied && isDomain(host) {
			return nil, nil
		}
		return nil, err
	}
	var fit []netip.Addr
	refusal := &RefusedError{Host: host, Port: port}
	for _, addr := range addrs {
		if d.Policy.allowsPrivate(addr) || !isPrivate(addr) && !isOwn(addr) || d.isMirror(ctx, addr, port) {
			fit = append(fit, addr)
		} else {
			refusal.Private = addr
		}
	}
	if len(fit) == 0 || proxied && len(fit) < len(addrs) {
		return nil, refusal
	}
	return fit, nil
}

// isDomain rules out a bare name and the old numeric spellings of an address, such as 0x7f.1.
func isDomain(host string) bool {
	last := host[strings.LastIndexByte(host, '.')+1:]
	return last != host && last != "" && last[0] >= 'a' && last[0] <= 'z' && last != "localhost"
}

func (d *Dialer) resolve(ctx context.Context, host string) (addrs []netip.Addr, err error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if d.Lookup != nil {
		addrs, err = d.Lookup(ctx, host)
	} else {
		addrs, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	}
	unmapped := make([]netip.Addr, len(addrs))
	for i, addr := range addrs {
		unmapped[i] = addr.Unmap()
	}
	return unmapped, err
}

// isOwn covers a worker whose own address is a public one.
func isOwn(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

func (d *Dialer) isMirror(ctx context.Context, addr netip.Addr, port string) bool {
	return d.Mirrors != nil && slices.ContainsFunc(d.Mirrors(), func(mirror string) bool {
		host, mirrorPort := splitHost(mirror)
		// A resolver that blocks a name may answer with an address of this machine, which is no mirror's.
		if mirrorPort != port && (mirrorPort != "" || !usualPort(port)) || !addr.IsGlobalUnicast() && !isLoopbackName(host) {
			return false
		}
		addrs, _ := d.resolve(ctx, host)
		return slices.Contains(addrs, addr)
	})
}

func isLoopbackName(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return host == "localhost" || addr.IsLoopback()
}

// LoopbackMirrors returns, by port, the allowed mirrors that are on this
// machine. Clients never use a proxy for those, so a sandbox must [Proxy.Forward] them.
func (p Policy) LoopbackMirrors(mirrors []string) map[int]string {
	byPort := map[int]string{}
	for _, mirror := range mirrors {
		host, port := splitHost(mirror)
		if n, err := strconv.ParseUint(port, 10, 16); err == nil && n > 0 && isLoopbackName(host) && p.AllowsName(host, port) {
			byPort[int(n)] = mirror
		}
	}
	return byPort
}

// dialFirst gives each address a head start on the next, so that a dead route costs little.
func dialFirst(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	const headStart = 250 * time.Millisecond
	type attempt struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts := make(chan attempt)
	var winner attempt
	for running := 0; running > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			address := netip.AddrPortFrom(addrs[0], port).String()
			addrs, running, next = addrs[1:], running+1, time.After(headStart)
			go func() {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
				attempts <- attempt{conn, err}
			}()
		}
		select {
		case <-next:
		case a := <-attempts:
			if running--; winner.conn == nil {
				winner = a
			} else if a.conn != nil {
				a.conn.Close()
			}
			if winner.conn != nil {
				addrs = nil
				cancel()
			}
		}
	}
	return winner.conn, winner.err
}

// tunnel connects through the worker's own proxy, whose credentials so stay with the worker.
func tunnel(ctx context.Context, upstream *url.URL, address string) (net.Conn, error) {
	dial, port := new(net.Dialer).DialContext, "80"
	switch upstream.Scheme {
	case "socks5", "socks5h":
		socks, err := proxy.FromURL(upstream, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	case "https":
		dial, port = new(tls.Dialer).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), port)))
	if err != nil {
		return nil, fmt.Errorf("reach the worker's proxy: %w", err)
	}
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user := upstream.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	reader := bufio.NewReader(conn)
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(reader, request) //nolint:bodyclose // The body is the tunnel.
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("connect to %s through the worker's proxy: %w", address, err)
	}
	return &bufferedConn{Conn: conn, reader: reader}, nil
}

// A bufferedConn starts with the bytes that were read along with an HTTP header.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *bufferedConn) CloseWrite() error { return closeWrite(c.Conn) }

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}
