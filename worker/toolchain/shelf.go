package toolchain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// maxItems bounds the toolchains and images that manifests can put on a worker's disk.
	maxItems = 64
	// idleLimit outlasts any action, so an item idle for longer is not in use.
	idleLimit    = 48 * time.Hour
	fetchTimeout = 30 * time.Minute
	// checkInterval is how long an image's tag is taken to stay put.
	checkInterval = 5 * time.Minute
)

// An item is a finished toolchain or image. Its record's time is its last use.
type item struct {
	Version int
	// Key is the pin that it satisfies, or "" once that has moved on.
	Key      string
	Identity string
	Dir      string
	Env      []string
	// Tag is the image reference to check again, if it can move.
	Tag string `json:",omitempty"`
	// Private marks an image that took a login.
	Private bool `json:",omitempty"`
}

// A shelf keeps installs. Conda's cannot be renamed into place, so the record
// is what commits one: a folder without a record is rubbish.
type shelf struct {
	dir     string
	flights singleflight.Group
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// installing admits one download at a time, so that maxItems holds.
	installing sync.Mutex

	mu      sync.Mutex
	items   map[string]item
	checked map[string]time.Time
}

func openShelf(parent string) (*shelf, error) {
	s := &shelf{dir: filepath.Join(parent, "installs"), items: map[string]item{}, checked: map[string]time.Time{}}
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		var it item
		data, err := os.ReadFile(s.record(entry.Name()))
		if err == nil {
			err = json.Unmarshal(data, &it)
		}
		switch {
		case it.Version > formatVersion:
			return nil, fmt.Errorf("%s was written by a newer ciresk; upgrade, or delete the folder", s.dir)
		case err != nil || it.Key == "" || it.Dir != entry.Name():
			s.remove(entry.Name())
		default:
			s.items[it.Key] = it
		}
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

func (s *shelf) path(it item) string      { return filepath.Join(s.dir, it.Dir) }
func (s *shelf) record(dir string) string { return filepath.Join(s.dir, dir+".json") }

// remove leaves what it cannot delete for the next start.
func (s *shelf) remove(dir string) {
	_ = os.Remove(s.record(dir))
	_ = os.RemoveAll(filepath.Join(s.dir, dir))
}

func (s *shelf) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}

// enter makes close wait for the caller, unless it has been called already.
func (s *shelf) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.running.Add(1)
	return true
}

func (s *shelf) background(work func(context.Context)) {
	if s.enter() {
		go func() {
			defer s.running.Done()
			work(s.ctx)
		}()
	}
}

func (s *shelf) all() []item {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.items))
}

// use returns an item, and keeps it from eviction.
func (s *shelf) use(key string) (item, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	it, ok := s.items[key]
	if ok && os.Chtimes(s.record(it.Dir), time.Time{}, time.Now()) != nil {
		delete(s.items, key) // Someone has cleared the folder.
		return item{}, false
	}
	return it, ok
}

// dueForCheck reports true once an interval for an item whose tag can move.
func (s *shelf) dueForCheck(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.items[key].Tag == "" || time.Since(s.checked[key]) < checkInterval {
		return false
	}
	s.checked[key] = time.Now()
	return true
}

// retire stops offering an item. Its files stay for the actions that use them.
func (s *shelf) retire(it item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.items[it.Key].Dir == it.Dir {
		delete(s.items, it.Key)
		it.Key = ""
		if writeRecord(s.record(it.Dir), it) != nil {
			_ = os.Remove(s.record(it.Dir))
		}
	}
}

type rights struct{ logIn, untrusted bool }

// fetch returns the item for key, calling fill with a new folder's path if
// there is none. Callers share a call only if they have the same rights.
func (s *shelf) fetch(ctx context.Context, key string, r rights, fill func(context.Context, string) (item, error)) (item, error) {
	if it, ok := s.use(key); ok {
		return it, nil
	}
	limit := maxItems
	if r.untrusted {
		limit /= 2
	}
	done := s.flights.DoChan(fmt.Sprint(r, key), func() (any, error) { return s.install(key, limit, fill) })
	select {
	case <-ctx.Done():
		return item{}, ctx.Err()
	case result := <-done:
		return result.Val.(item), result.Err
	}
}

func (s *shelf) install(key string, limit int, fill func(context.Context, string) (item, error)) (item, error) {
	if !s.enter() {
		return item{}, errors.New("the worker is stopping")
	}
	defer s.running.Done()
	s.installing.Lock()
	defer s.installing.Unlock()
	if it, ok := s.use(key); ok {
		return it, nil
	}
	if err := s.makeRoom(limit); err != nil {
		return item{}, err
	}
	ctx, cancel := context.WithTimeout(s.ctx, fetchTimeout)
	defer cancel()
	name := digest(key, time.Now().String())[:12]
	it, err := fill(ctx, filepath.Join(s.dir, name))
	it.Version, it.Key, it.Dir = formatVersion, key, name
	if err == nil {
		err = flush(s.dir)
	}
	if err == nil {
		err = writeRecord(s.record(name), it)
	}
	if err != nil {
		s.remove(name)
		return item{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[key], s.checked[key] = it, time.Now()
	return it, nil
}

// makeRoom removes idle items until there are fewer than limit.
func (s *shelf) makeRoom(limit int) error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	count, oldest, oldestUse := 0, "", time.Now().Add(-idleLimit)
	s.mu.Lock()
	for _, entry := range entries {
		if dir, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			count++
			if info, err := entry.Info(); err == nil && info.ModTime().Before(oldestUse) {
				oldest, oldestUse = dir, info.ModTime()
			}
		}
	}
	evict := count >= limit && oldest != ""
	if evict {
		maps.DeleteFunc(s.items, func(_ string, it item) bool { return it.Dir == oldest })
	}
	s.mu.Unlock()
	if evict {
		s.remove(oldest)
	}
	switch {
	case evict && count > limit:
		return s.makeRoom(limit)
	case !evict && count >= limit:
		return unusable("this worker holds %d toolchains and images, all used within %s; pin one that it has, or have its operator clear %s", count, idleLimit, s.dir)
	}
	return nil
}
