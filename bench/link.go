package main

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const roundTrip = 50 * time.Millisecond

// A slowLink delays a connection's bytes, and counts them.
type slowLink struct {
	mu       sync.Mutex
	bytes    int
	trips    int
	answered bool
}

// count takes a round trip to begin whenever the client speaks after the cell did.
func (l *slowLink) count(n int, fromClient bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if fromClient && (l.answered || l.trips == 0) {
		l.trips++
	}
	l.bytes, l.answered = l.bytes+n, !fromClient
}

func (l *slowLink) take() (bytes, trips int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	bytes, trips, l.bytes, l.trips = l.bytes, l.trips, 0, 0
	return bytes, trips
}

func (l *slowLink) carry(from, to net.Conn, fromClient bool) {
	type packet struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan packet, 1024)
	go func() {
		defer close(inFlight)
		for {
			data := make([]byte, 64<<10)
			n, err := from.Read(data)
			if err != nil {
				return
			}
			l.count(n, fromClient)
			inFlight <- packet{data[:n], time.Now().Add(roundTrip / 2)}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data)
	}
	_ = to.Close()
}

func (l *slowLink) serve(listener net.Listener, address string) {
	var carrying sync.WaitGroup
	defer carrying.Wait()
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", address)
		if err != nil {
			_ = near.Close()
			continue
		}
		carrying.Go(func() { l.carry(near, far, true) })
		carrying.Go(func() { l.carry(far, near, false) })
	}
}

func (b *bench) link() error {
	t, err := b.monorepo(b.sizes[len(b.sizes)-1])
	if err != nil {
		return err
	}
	return b.withCell(func(c *cell) error {
		token, err := c.token()
		if err != nil {
			return err
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		var link slowLink
		var serving sync.WaitGroup
		defer serving.Wait()
		defer listener.Close()
		serving.Go(func() { link.serve(listener, strings.TrimPrefix(c.URL, "http://")) })

		check := c.cli(t.dir, "ci", "check").with("CIRESK_CI_URL=http://"+listener.Addr().String(), "CIRESK_CI_TOKEN="+token)
		ms, err := b.median(check, func() error {
			link.take()
			return t.edit()
		})
		file, statErr := os.Stat(filepath.Join(t.dir, t.edited))
		if err := errors.Join(err, statErr); err != nil {
			return err
		}
		bytes, trips := link.take()
		report("one edit over a 50 ms link", "ms", ms, 0)
		report("  round trips", "", float64(trips), 1, figure{"limit", 2})
		report("  on the wire", "KiB", float64(bytes)/1024, 1, figure{"the file and 32 KiB", float64(file.Size())/1024 + 32})
		return nil
	})
}
