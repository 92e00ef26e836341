package localcell

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/home"
)

// orphanInterval is how often a background cell looks whether its directory is still there.
const orphanInterval = 2 * time.Second

// Claimed is a data directory that belongs to this process.
type Claimed struct {
	dir    string
	lock   *os.File
	binary string

	mu      sync.Mutex
	address string
	serving *os.File
	// orphanCheck is nil in the foreground.
	orphanCheck *time.Timer
}

// Claim takes dir for a cell, and creates it if need be.
func Claim(dir string) (*Claimed, error) {
	lock, err := home.TryLock(filepath.Join(dir, claimLock))
	if errors.Is(err, home.ErrLocked) {
		return nil, api.Errorf(api.CodeUsage, "another cell is using %s; end it (`ciresk cell stop` for the local cell), or choose another folder with --data", dir)
	} else if err != nil {
		return nil, fmt.Errorf("claim the data directory: %w", err)
	}
	return &Claimed{dir: dir, lock: lock, binary: binaryStamp()}, nil
}

type ports struct {
	Version int `json:"version"`
	HTTP    int `json:"http"`
	GRPC    int `json:"grpc"`
}

// Listen opens the cell's two listeners. An empty address means loopback, on
// the port used last time unless something else has taken it.
func (c *Claimed) Listen(httpAddr, grpcAddr string) (http, grpc net.Listener, err error) {
	path := filepath.Join(c.dir, portsFile)
	var before ports
	if err := readJSON(path, &before, &before.Version); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	now := ports{Version: formatVersion, HTTP: before.HTTP, GRPC: before.GRPC}
	if http, err = listen(httpAddr, &now.HTTP); err != nil {
		return nil, nil, fmt.Errorf("%w; choose another address with --http", err)
	}
	if grpc, err = listen(grpcAddr, &now.GRPC); err != nil {
		http.Close()
		return nil, nil, fmt.Errorf("%w; choose another address with --grpc", err)
	}
	if now != before {
		if err := writeJSON(path, now); err != nil {
			return nil, nil, errors.Join(err, http.Close(), grpc.Close())
		}
	}
	c.address = http.Addr().String()
	return listener{http, c}, listener{grpc, c}, nil
}

func listen(addr string, remembered *int) (net.Listener, error) {
	if addr != "" {
		return net.Listen("tcp", addr)
	}
	l, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(*remembered)))
	if err != nil {
		if l, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return nil, err
		}
	}
	*remembered = l.Addr().(*net.TCPAddr).Port
	return l, nil
}

// A listener withdraws the cell's state before it frees its port.
type listener struct {
	net.Listener
	claimed *Claimed
}

func (l listener) Close() error { return errors.Join(l.claimed.withdraw(), l.Listener.Close()) }

// AdminToken returns the token of the cell's first administrator, made on first use.
func (c *Claimed) AdminToken() (string, error) {
	token, err := Token(c.dir)
	if token != "" || (err != nil && !errors.Is(err, fs.ErrNotExist)) {
		return token, err
	}
	token = "ciresk_" + rand.Text() + rand.Text()
	return token, home.WriteFile(filepath.Join(c.dir, TokenFile), []byte(token+"\n"))
}

// Ready publishes where the cell listens, and wakes the command that started it.
func (c *Claimed) Ready(url, grpc string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := writeJSON(filepath.Join(c.dir, stateFile), State{
		Version: formatVersion, PID: os.Getpid(), URL: url, GRPC: grpc, StartedAt: time.Now().UTC(),
		Address: c.address, Background: home.Detached(), Binary: c.binary, Path: os.Getenv("PATH"),
	})
	if err == nil {
		c.serving, err = hold(filepath.Join(c.dir, servingLock))
	}
	if err != nil {
		return fmt.Errorf("publish the cell's state: %w", err)
	}
	if home.Detached() {
		c.orphanCheck = time.AfterFunc(orphanInterval, c.endIfOrphaned)
	}
	home.Ready()
	return nil
}

// endIfOrphaned stops a cell whose directory was deleted: no command could find it to do so.
func (c *Claimed) endIfOrphaned() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.serving == nil {
		return
	} else if !c.orphaned() {
		c.orphanCheck.Reset(orphanInterval)
	} else if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = terminate(self)
	}
}

func (c *Claimed) orphaned() bool {
	ours, _ := c.lock.Stat()
	there, err := os.Stat(c.lock.Name())
	return errors.Is(err, fs.ErrNotExist) || (err == nil && !os.SameFile(ours, there))
}

func (c *Claimed) withdraw() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.serving == nil {
		return nil
	}
	var err error
	if !c.orphaned() { // Otherwise the state is another cell's.
		err = os.Remove(filepath.Join(c.dir, stateFile))
	}
	err = errors.Join(err, c.serving.Close())
	c.serving = nil
	return err
}

// Close gives the directory up. Call it last: the next cell may start at once.
func (c *Claimed) Close() error { return errors.Join(c.withdraw(), c.lock.Close()) }
