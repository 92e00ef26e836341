package cell

import (
	"cmp"
	"crypto/tls"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/localcell"
)

func (c *cell) listen() (err error) {
	if c.claim, err = localcell.Claim(c.data); err != nil {
		return err
	}
	c.onClose(c.claim.Close)
	if c.httpListener, c.grpcListener, err = c.claim.Listen(c.config.HTTP, c.config.GRPC); err != nil {
		return err
	}
	secure := c.config.TLS.Cert != ""
	if !secure && !c.onLoopback() && !c.config.AllowCleartext {
		return api.Errorf(api.CodeUsage, "the cell would take tokens in the clear beyond loopback; "+
			"set tls.cert and tls.key in its settings, or allow_cleartext: true behind a proxy that ends TLS")
	}
	if c.direct = "http://" + c.httpListener.Addr().String(); secure {
		c.direct = "https://" + c.httpListener.Addr().String()
	}
	c.url = cmp.Or(c.config.URL, c.direct)
	// An address such as 0.0.0.0 is no place to send a browser.
	if addr, ok := c.httpListener.Addr().(*net.TCPAddr); ok && addr.IP.IsUnspecified() && c.config.URL == "" {
		host, err := os.Hostname()
		c.url = strings.Replace(c.direct, addr.String(), net.JoinHostPort(host, strconv.Itoa(addr.Port)), 1)
		return err
	}
	return nil
}

func (c *cell) onLoopback() bool {
	for _, l := range []net.Listener{c.httpListener, c.grpcListener} {
		if addr, ok := l.Addr().(*net.TCPAddr); !ok || !addr.IP.IsLoopback() {
			return false
		}
	}
	return true
}

// personal reports whether the cell serves only this machine, with no proxy before it.
func (c *cell) personal() bool {
	return c.onLoopback() && c.config.URL == "" && !c.config.AllowCleartext && c.config.OIDC == nil
}

// tlsConfig is nil for a cell without TLS.
func (c *cell) tlsConfig() (*tls.Config, error) {
	if c.config.TLS.Cert == "" {
		return nil, nil
	}
	cert, err := tls.LoadX509KeyPair(c.config.path(c.config.TLS.Cert), c.config.path(c.config.TLS.Key))
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "tls: %v; name a PEM certificate chain and its key", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}, nil
}
