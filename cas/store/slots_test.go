package store

import (
	"testing"
	"testing/synctest"

	"github.com/ciresk/ciresk/cas"
)

func TestFileOperationsWaitWhileASlowDiskHoldsEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(t.TempDir(), Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		disk := make(chan error)
		for range maxFileOperations {
			go s.withFileSlot(func() error { return <-disk }) //nolint:errcheck // A closed channel gives nil.
		}
		synctest.Wait()
		stored := make(chan error, 1)
		go func() { stored <- s.Blobs("org").Put(t.Context(), cas.NewBlob(make([]byte, 1<<20))) }()
		synctest.Wait()
		early := len(stored) > 0
		close(disk)
		if err := <-stored; early || err != nil {
			t.Errorf("stored before a slot was free: %t; error %v", early, err)
		}
	})
}
