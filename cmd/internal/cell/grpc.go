package cell

import (
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/execution/remote"
	"github.com/ciresk/ciresk/frontend/api"
)

// prepareGRPC comes before the job service, which stops its tasks on the workers as it closes.
func (c *cell) prepareGRPC() error {
	hub := remote.NewHub(c.scheduler, remote.HubOptions{Log: c.log})
	options := []grpc.ServerOption{
		grpc.InTapHandle(c.keys.Tap),
		grpc.ChainUnaryInterceptor(c.keys.Unary, hub.Unary),
		grpc.ChainStreamInterceptor(c.keys.Stream, hub.Stream),
	}
	secure, err := c.tlsConfig()
	if err != nil {
		return err
	}
	if secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	c.grpc = grpc.NewServer(append(server.GRPCOptions(), options...)...)
	c.onClose(always(server.Register(c.grpc, execution.WithCurrentTools(c.storage, c.scheduler), server.Options{})))
	executions := execution.Register(c.grpc, c.storage, metered{c.scheduler, c}, execution.ServiceOptions{Egress: c.egress, Log: c.log})
	hub.Register(c.grpc)
	healthy := health.NewServer()
	grpc_health_v1.RegisterHealthServer(c.grpc, healthy)
	reflection.Register(c.grpc)

	c.onClose(always(func() {
		healthy.Shutdown()
		executions.Close()
		hub.Close()
		defer time.AfterFunc(shutdownGrace, c.grpc.Stop).Stop()
		c.grpc.GracefulStop()
	}))
	return nil
}

func (c *cell) startGRPC() error {
	go func() { c.failed <- fmt.Errorf("serve gRPC: %w", c.grpc.Serve(c.grpcListener)) }()
	return nil
}

// egress gives a plain REAPI action that asks for a network what a task would get.
func (c *cell) egress(org string, untrusted bool, network string) (*lease.Egress, error) {
	tier := api.Trusted
	if untrusted {
		tier = api.Untrusted
	}
	return c.config.policy(org).Egress(tier, network), nil
}
