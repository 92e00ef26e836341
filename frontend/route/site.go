package route

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// A Site is the address at which people reach a cell, if its operator gave one.
type Site struct{ PublicURL string }

// Origin returns the scheme and the host by which the sender of r knows the cell.
func (s Site) Origin(r *http.Request) string {
	switch {
	case s.PublicURL != "":
		return strings.TrimRight(s.PublicURL, "/")
	case r.TLS != nil:
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// Rebound reports whether r came over loopback under a name that is not the
// cell's, as when a web page points its own name at 127.0.0.1.
func (s Site) Rebound(r *http.Request) bool {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	// Over TLS, the certificate has vouched for the name.
	if r.TLS != nil || ok && !local.IP.IsLoopback() || IsLoopback(host) {
		return false
	}
	public, err := url.Parse(s.PublicURL)
	return err != nil || s.PublicURL == "" || !strings.EqualFold(public.Hostname(), host)
}

// ReboundAdvice answers a request that is [Site.Rebound].
const ReboundAdvice = "this cell is not served under that host name; use its loopback address, or set url in its settings"

// IsLoopback reports whether a host name, without a port, can only mean this machine.
func IsLoopback(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}
