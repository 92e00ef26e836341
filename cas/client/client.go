// Package client is a [cas.Blobs] and a [cas.Results] on any REAPI server.
//
// Invariants: requests stay within the limits that the server advertises; what
// arrives is checked against its digest; only transient failures are retried,
// a bounded number of times. Errors match both the cas errors and their gRPC codes.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/wire"
)

// Config says how to reach a server.
type Config struct {
	// Address is HOST:PORT. It uses TLS unless the host is loopback and no
	// certificate is named; the prefix grpcs:// or grpc:// settles it either way.
	Address string
	// Insecure is the same as the prefix grpc://.
	Insecure bool
	// CAFile replaces the system's roots. CertFile and KeyFile identify the client.
	CAFile, CertFile, KeyFile string
	// Token is sent as a bearer token, and Headers as they are, with every call.
	Token    string
	Headers  map[string]string
	Instance string
}

// A Client is safe for concurrent use.
type Client struct {
	conn         *grpc.ClientConn
	instance     string
	cas          repb.ContentAddressableStorageClient
	results      repb.ActionCacheClient
	streams      bspb.ByteStreamClient
	capabilities atomic.Pointer[repb.ServerCapabilities]
}

// Dial checks cfg. The connection is made on first use, and made again when it breaks.
func Dial(cfg Config) (*Client, error) {
	address, transport, err := cfg.transport()
	if err != nil {
		return nil, err
	}
	sent, err := cfg.headers()
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(sent),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(wire.Codec{}), grpc.MaxCallRecvMsgSize(32<<20)),
		grpc.WithStaticStreamWindowSize(4<<20),
		grpc.WithStaticConnWindowSize(16<<20),
		// Servers with gRPC's default policy hang up on anyone who pings more often.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 5*time.Minute + 10*time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 20 * time.Second,
		}))
	if err != nil {
		return nil, fmt.Errorf("address %q: %w", cfg.Address, err)
	}
	return &Client{
		conn: conn, instance: cfg.Instance,
		cas:     repb.NewContentAddressableStorageClient(conn),
		results: repb.NewActionCacheClient(conn),
		streams: bspb.NewByteStreamClient(conn),
	}, nil
}

func (cfg Config) transport() (string, credentials.TransportCredentials, error) {
	address, secure := strings.CutPrefix(cfg.Address, "grpcs://")
	address, plain := strings.CutPrefix(address, "grpc://")
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || port == "" || strings.Contains(address, "/") {
		return "", nil, fmt.Errorf("address %q: want HOST:PORT, with grpcs:// or grpc:// in front if you wish", cfg.Address)
	}
	secure, plain = secure || cfg.CAFile != "" || cfg.CertFile != "" || cfg.KeyFile != "", plain || cfg.Insecure
	if secure && plain {
		return "", nil, fmt.Errorf("address %q: both TLS and plain text are asked for; choose one", cfg.Address)
	}
	if ip, _ := netip.ParseAddr(host); plain || !secure && (host == "localhost" || ip.IsLoopback()) {
		return address, insecure.NewCredentials(), nil
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if cfg.CAFile != "" {
		pem, err := os.ReadFile(cfg.CAFile)
		if err != nil {
			return "", nil, fmt.Errorf("read the CA certificate: %w", err)
		}
		if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM(pem) {
			return "", nil, fmt.Errorf("%s holds no PEM certificate", cfg.CAFile)
		}
	}
	if cfg.CertFile != "" || cfg.KeyFile != "" {
		pair, err := tls.LoadX509KeyPair(cfg.CertFile, cfg.KeyFile)
		if err != nil {
			return "", nil, fmt.Errorf("read the client certificate and its key: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return address, credentials.NewTLS(settings), nil
}

type headers map[string]string

func (cfg Config) headers() (headers, error) {
	h := headers{}
	for name, value := range cfg.Headers {
		h[strings.ToLower(name)] = value
	}
	if cfg.Token != "" {
		if h["authorization"] != "" {
			return nil, errors.New("both a token and an authorization header are given; choose one")
		}
		h["authorization"] = "Bearer " + cfg.Token
	}
	for name, value := range h {
		if name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" ||
			strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, fmt.Errorf("header %q: its name takes letters, digits and -_. and its value printable ASCII", name)
		}
	}
	return h, nil
}

func (h headers) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

func (headers) RequireTransportSecurity() bool { return false }

// Close ends the connection and every call on it.
func (c *Client) Close() error { return c.conn.Close() }

// Conn is for the server's other services. Its calls carry the token and the headers.
func (c *Client) Conn() *grpc.ClientConn { return c.conn }

// Instance returns the instance name that requests must carry.
func (c *Client) Instance() string { return c.instance }

// Blobs returns the server's blob store.
func (c *Client) Blobs() cas.Blobs { return blobs{c} }

// Results returns the server's action cache.
func (c *Client) Results() cas.Results { return results{c} }

// Capabilities asks the server once, and remembers the answer.
func (c *Client) Capabilities(ctx context.Context) (*repb.ServerCapabilities, error) {
	if known := c.capabilities.Load(); known != nil {
		return known, nil
	}
	got, err := call(ctx, repb.NewCapabilitiesClient(c.conn).GetCapabilities, &repb.GetCapabilitiesRequest{InstanceName: c.instance})
	if err != nil {
		return nil, fmt.Errorf("ask for capabilities: %w", err)
	}
	c.capabilities.Store(got)
	return got, nil
}
