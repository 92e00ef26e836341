package remote_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker"
	"github.com/ciresk/ciresk/worker/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

// proxy forwards connections, with a delay each way. After cut, those that
// exist swallow everything without closing.
func proxy(t testing.TB, to string, delay time.Duration) (address string, cut func()) {
	type packet struct {
		data []byte
		due  time.Time
	}
	listener := listen(t)
	var epoch atomic.Int64
	var group sync.WaitGroup
	t.Cleanup(func() { listener.Close(); group.Wait() })
	forward := func(dst, src net.Conn) {
		born, wire := epoch.Load(), make(chan packet, 1024)
		group.Go(func() {
			defer close(wire)
			for buf := make([]byte, 256<<10); ; {
				n, err := src.Read(buf)
				if err != nil {
					return
				}
				wire <- packet{append([]byte(nil), buf[:n]...), time.Now().Add(delay)}
			}
		})
		group.Go(func() {
			for p := range wire {
				if time.Sleep(time.Until(p.due)); epoch.Load() == born {
					_, _ = dst.Write(p.data)
				}
			}
		})
	}
	group.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			context.AfterFunc(t.Context(), func() { near.Close(); far.Close() })
			forward(near, far)
			forward(far, near)
		}
	})
	return listener.Addr().String(), func() { epoch.Add(1) }
}

// An editLoop runs a command on a real worker, after changing one file of a tree.
type editLoop struct {
	*cell
	root  cas.Digest
	edits int
}

func newEditLoop(t testing.TB, size int, delay time.Duration) *editLoop {
	c := newCell(t, time.Minute)
	w, err := worker.New(worker.Config{Dir: t.TempDir(), AllowUnisolated: true})
	c.check(err)
	t.Cleanup(func() { w.Close() })
	address, _ := proxy(t, c.address, delay)
	c.serve(nil, w, address, "shared")
	files := map[string]string{}
	for i := range size {
		files[fmt.Sprintf("d%d/e%d/f%d", i%10, i%70, i)] = fmt.Sprint(i, strings.Repeat("x", 4000))
	}
	return &editLoop{cell: c, root: c.tree(cas.Empty, files)}
}

func (l *editLoop) editAndRun() {
	l.edits++
	text := fmt.Sprint("edit ", l.edits)
	l.root = l.tree(l.root, map[string]string{"d0/e0/f0": text})
	action := rig.Action(l, l.storage.Blobs(org), "", rig.Over(l.root), func(_ *repb.Action, c *repb.Command) {
		c.Arguments, c.OutputPaths = []string{"sh", "-c", "cat d0/e0/f0; mkdir out; echo $0 >out/file", text}, []string{"out"}
	})
	out := l.Run(l.Context(), execution.Request{Org: org, Action: action, Conditions: &lease.Conditions{WarmGroup: "repo", StreamOutput: true}})
	defer out.Release()
	if out.Response.GetResult().GetStdoutDigest().GetHash() != cas.Sum([]byte(text)).Hex() {
		l.Fatalf("%s: %v", text, out.Response)
	}
}

func TestARealWorkerRunsAnEditInOneRoundTrip(t *testing.T) {
	l := newEditLoop(t, 500, 0)
	l.editAndRun()
	cold := l.requests.Load()
	for range 3 {
		l.editAndRun()
	}
	if got := l.requests.Load() - cold; got != 0 {
		t.Errorf("three edits took %d requests beside the session", got)
	}
}

func BenchmarkEditBehind50ms(b *testing.B) {
	l := newEditLoop(b, 10_000, 25*time.Millisecond)
	began := time.Now()
	l.editAndRun()
	cold, before := time.Since(began), l.requests.Load()
	for b.Loop() {
		l.editAndRun()
	}
	b.ReportMetric(1+float64(l.requests.Load()-before)/float64(b.N), "trips/op")
	b.ReportMetric(float64(cold.Milliseconds()), "cold-ms")
}
