package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A reapiPeer is a running server, reached by plaintext gRPC.
type reapiPeer struct {
	address, token, instance string
	workloads                string
}

// A loadResult is a line that reapiload prints.
type loadResult struct {
	Workload  string  `json:"workload"`
	Error     string  `json:"error"`
	ItemsPerS float64 `json:"items_per_s"`
	MiBPerS   float64 `json:"mib_per_s"`
	P50Ms     float64 `json:"p50_ms"`
}

func (r loadResult) headline() (value float64, unit string) {
	switch {
	case r.Workload == "exec-seq" || r.Workload == "exec-tree":
		return r.P50Ms, "ms"
	case strings.HasSuffix(r.Workload, "-large"):
		return r.MiBPerS, "MiB/s"
	}
	return r.ItemsPerS, "/s"
}

// load keeps the results of a run in which some workloads failed, since a peer may be only a cache.
func (b *bench) load(program string, server reapiPeer) (results []loadResult, err error) {
	o, err := b.command(b.work, program, "-addr", server.address, "-token", server.token, "-instance", server.instance, "-workload", b.reapi.workloads).run()
	for line := range strings.Lines(o.stdout) {
		var r loadResult
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			return nil, fmt.Errorf("read the output of reapiload: %w", err)
		}
		results = append(results, r)
	}
	if len(results) == 0 {
		return nil, err
	}
	return results, nil
}

// backend gives no targets, because those depend on which server the peer is.
func (b *bench) backend() error {
	program, err := b.build(b.source, "./bench/reapiload")
	if err != nil {
		return err
	}
	theirs, err := b.load(program, b.reapi)
	if err != nil {
		return err
	}
	return b.withCell(func(c *cell) error {
		token, err := c.token()
		if err != nil {
			return err
		}
		ours, err := b.load(program, reapiPeer{address: c.GRPC, token: token})
		for i, r := range ours {
			value, unit := r.headline()
			switch {
			case r.Error != "":
				err = errors.Join(err, fmt.Errorf("%s: %s", r.Workload, r.Error))
			case i >= len(theirs) || theirs[i].Error != "":
				report(r.Workload+" (failed on the peer)", unit, value, 0)
			default:
				peer, _ := theirs[i].headline()
				report(r.Workload, unit, value, 0, figure{b.reapi.address, peer})
			}
		}
		return err
	})
}
