package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minHeapGrowth is how much may be allocated between collections, however little is live.
	minHeapGrowth = 24 << 20
	// goMinHeap is the runtime's own such figure, which it scales by the percentage.
	goMinHeap = 4 << 20
)

// paceCollector spares a small heap the collections that Go would run every few
// megabytes. A large heap is collected as usual, when it has doubled.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		paceFor(0)
	}
}

func paceFor(live uint64) {
	debug.SetGCPercent(int(max(100, 100*minHeapGrowth/max(live, goMinHeap))))
	// The next collection finds this unreachable. As a pointer, it shares its block with nothing.
	runtime.AddCleanup(new(*byte), func(struct{}) {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		paceFor(sample[0].Value.Uint64())
	}, struct{}{})
}
