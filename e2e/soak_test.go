package e2e

import (
	"context"
	"flag"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

var soak = flag.Duration("soak", 0, "how long TestUseLevelsOff keeps a cell busy; 10m is a fair trial")

func TestUseLevelsOff(t *testing.T) {
	if *soak == 0 {
		t.Skip("runs only with -soak")
	}
	cell := newWorld(t, "").serve("{storage: {max_size: 32MiB}, retention: {max_jobs: 1000}}")
	ctx, stop := context.WithTimeout(t.Context(), *soak)
	defer stop()
	var load sync.WaitGroup
	var count atomic.Int64
	for seed := range uint64(8) {
		load.Go(func() {
			random, c := rand.New(rand.NewPCG(seed, 0)), cell.client()
			for ctx.Err() == nil {
				job := newKnownJob(random, int(count.Add(1)), 20_000)
				got, err := job.insist(ctx, c)
				if err == nil {
					_, err = c.Logs(ctx, api.LogRequest{JobID: got.ID, All: true})
				}
				if ctx.Err() == nil && (err != nil || got.Verdict != job.want) {
					t.Errorf("got %s (%v), want %s", got.Verdict, err, job.want)
					stop()
				}
			}
		})
	}

	const samples = 30
	series := map[string][]float64{}
	for range samples {
		select {
		case <-time.After(*soak / (samples + 1)):
		case <-ctx.Done():
		}
		for _, name := range []string{"process_resident_memory_bytes", "go_goroutines", "process_open_fds"} {
			series[name] = append(series[name], cell.metric(t, name))
		}
		series["disk_bytes"] = append(series["disk_bytes"], diskUse(cell.data))
	}
	load.Wait()
	t.Logf("%d jobs", count.Load())
	for name, values := range series {
		first, middle, last := slices.Max(values[:samples/3]), slices.Max(values[samples/3:2*samples/3]), slices.Max(values[2*samples/3:])
		t.Logf("%s, the most in each third: %.0f, %.0f, %.0f", name, first, middle, last)
		if last > 1.15*max(first, middle)+10 {
			t.Errorf("%s is still growing", name)
		}
	}
}

func diskUse(dir string) (bytes float64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		// Files come and go while the cell works.
		if err == nil {
			if info, err := entry.Info(); err == nil {
				bytes += float64(info.Size())
			}
		}
		return nil
	})
	return bytes
}
