package records_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas/records"
)

func open(t *testing.T, path string, format int) *records.DB {
	t.Helper()
	db, err := records.Open(path, format)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestAFailedWriteLeavesItsGroupWhole(t *testing.T) {
	db := open(t, filepath.Join(t.TempDir(), "db"), 1)
	bucket := []byte("b")
	if err := db.Ensure(bucket); err != nil {
		t.Fatal(err)
	}
	refused := errors.New("refused")
	var writers sync.WaitGroup
	for i := range byte(100) {
		writers.Go(func() {
			var want error
			if i%3 == 0 {
				want = refused
			}
			got := db.Update(func(tx *bolt.Tx) error {
				return errors.Join(tx.Bucket(bucket).Put([]byte{i}, []byte{i}), want)
			})
			if !errors.Is(got, want) {
				t.Errorf("write %d: got %v, want %v", i, got, want)
			}
		})
	}
	writers.Wait()
	err := db.View(func(tx *bolt.Tx) error {
		for i := range byte(100) {
			if stored := tx.Bucket(bucket).Get([]byte{i}) != nil; stored == (i%3 == 0) {
				t.Errorf("write %d: stored is %t", i, stored)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	if err := open(t, path, 2).Close(); err != nil {
		t.Fatal(err)
	}
	_, err := records.Open(path, 1)
	if newer, ok := errors.AsType[*records.NewerFormatError](err); !ok || newer.Found != 2 {
		t.Fatalf("got %v, want a refusal of format 2", err)
	}
}

func TestADamagedFileIsRefusedWithItsFix(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	db := open(t, path, 1)
	err := db.Update(func(tx *bolt.Tx) error {
		b, err := tx.CreateBucket([]byte("many"))
		for i := range byte(200) {
			err = errors.Join(err, b.Put([]byte{i}, bytes.Repeat([]byte("v"), 500)))
		}
		return err
	})
	if err = errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
	whole, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	page := os.Getpagesize()
	leaf := bytes.Index(whole, []byte("vvvv")) / page * page
	overwritten := func(from, to int) []byte {
		return slices.Concat(whole[:from], bytes.Repeat([]byte{0xa5}, to-from), whole[to:])
	}
	for name, data := range map[string][]byte{
		"the header": overwritten(0, 2*page), "one page": overwritten(leaf, leaf+page), "every page": overwritten(2*page, len(whole)),
		"cut short": whole[:leaf+page], "a few bytes": whole[:100],
	} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := records.Open(path, 1); err == nil || !strings.Contains(err.Error(), "restore a backup") {
			t.Errorf("%s: got %v, want a refusal that names the fix", name, err)
		}
	}
}
