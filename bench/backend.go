package main

import (
	"encoding/json"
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

// backend takes the servers in turn, round after round. It gives no targets, because those depend on which server a peer is.
func (b *bench) backend() error {
	program, err := b.build(b.source, "./bench/reapiload")
	if err != nil {
		return err
	}
	return b.withCell(func(c *cell) error {
		token, err := c.token()
		if err != nil {
			return err
		}
		servers := []reapiPeer{{address: c.GRPC, token: token}}
		for _, address := range list(b.reapi.address) {
			servers = append(servers, reapiPeer{address: address, token: b.reapi.token, instance: b.reapi.instance})
		}
		type sample struct{ server, workload string }
		values := map[sample][]float64{}
		var workloads []loadResult
		for range min(7, b.runs) {
			for i, server := range servers {
				results, err := b.load(program, server)
				if err != nil {
					return err
				}
				if i == 0 {
					workloads = results
				}
				for _, r := range results {
					if value, _ := r.headline(); r.Error == "" {
						values[sample{server.address, r.Workload}] = append(values[sample{server.address, r.Workload}], value)
					} else if i == 0 {
						return fmt.Errorf("%s: %s", r.Workload, r.Error)
					}
				}
			}
		}
		for _, r := range workloads {
			var figures []figure
			for _, server := range servers {
				if got := values[sample{server.address, r.Workload}]; len(got) > 0 {
					figures = append(figures, figure{server.address, middle(got)})
				}
			}
			_, unit := r.headline()
			report(r.Workload, unit, figures[0].value, 0, figures[1:]...)
		}
		return nil
	})
}
