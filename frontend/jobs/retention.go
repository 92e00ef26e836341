package jobs

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
)

// Retention bounds the job records. Logs and outputs are blobs, which the store's size limit bounds.
type Retention struct {
	MaxAge  time.Duration `yaml:"max_age"`
	MaxJobs int           `yaml:"max_jobs"`
}

// DefaultRetention fills in a zero field of a Retention.
var DefaultRetention = Retention{MaxAge: 30 * day, MaxJobs: 200_000}

// sweepBatch is how many entries a sweep reads at once, so that it holds up no writer.
const sweepBatch = 1000

func (s *Service) retain() {
	// The first sweep waits, so that a cell's first job has the disk to itself.
	for pause := time.Minute; ; pause = s.sweepInterval() {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(pause):
		}
		if err := s.Sweep(); err != nil && s.ctx.Err() == nil {
			s.opts.Log.Error("cannot delete old jobs", "error", err)
		}
	}
}

// sweepInterval keeps the time spent sweeping about the same, whatever the limit.
func (s *Service) sweepInterval() time.Duration {
	limit := cmp.Or(s.opts.Retention.MaxJobs, DefaultRetention.MaxJobs)
	return min(max(time.Duration(limit)*5*time.Millisecond, 10*time.Second), time.Hour)
}

// Sweep deletes the jobs that are past the retention limits, and all that refers to them.
func (s *Service) Sweep() error {
	now := time.Now()
	oldest := now.Add(-cmp.Or(s.opts.Retention.MaxAge, DefaultRetention.MaxAge))
	first, err := s.firstKept(formatID(idTick(oldest)))
	if err != nil {
		return err
	}
	gone := func(tx *bolt.Tx, id []byte) bool { return string(id) < first && tx.Bucket(openBucket).Get(id) == nil }
	endsInID := func(tx *bolt.Tx, key, _ []byte) bool { return gone(tx, key[len(key)-idLength:]) }
	return errors.Join(
		// A request id goes first, so that it never names a job that is gone.
		s.sweep(requestsBucket, stale(func(tx *bolt.Tx, a *answer) bool { return gone(tx, []byte(a.Job)) })),
		s.sweep(jobsBucket, endsInID),
		s.sweep(tasksBucket, func(tx *bolt.Tx, key, _ []byte) bool { return gone(tx, key[:idLength]) }),
		s.sweep(treesBucket, endsInID),
		s.sweep(runsBucket, endsInID),
		s.sweep(auditsBucket, endsInID),
		s.sweep(recordedBucket, stale(func(tx *bolt.Tx, r *recorded) bool { return gone(tx, []byte(r.Job)) })),
		s.sweep(flakyBucket, stale(func(_ *bolt.Tx, t *api.FlakyTest) bool { return t.LastSeen.Before(oldest) })),
		s.sweep(usageBucket, stale(func(_ *bolt.Tx, u *api.DayUsage) bool { return now.Sub(u.Day) > maxUsageDays*day })),
		s.sweep(budget.Bucket, func(_ *bolt.Tx, _, value []byte) bool { return budget.Expired(value, now) }),
	)
}

// firstKept returns the oldest job id to keep: byAge, or a later one if there are too many jobs.
func (s *Service) firstKept(byAge string) (string, error) {
	var ids []string
	err := s.sweep(jobsBucket, func(_ *bolt.Tx, key, _ []byte) bool {
		ids = append(ids, string(key[len(key)-idLength:]))
		return false
	})
	if over := len(ids) - cmp.Or(s.opts.Retention.MaxJobs, DefaultRetention.MaxJobs); over > 0 {
		slices.Sort(ids)
		return max(byAge, ids[over]), err
	}
	return byAge, err
}

type expiry func(tx *bolt.Tx, key, value []byte) bool

func stale[T any](expired func(*bolt.Tx, *T) bool) expiry {
	return func(tx *bolt.Tx, _, data []byte) bool {
		value, err := decode[T](data)
		return err == nil && expired(tx, value)
	}
}

func (s *Service) sweep(bucket []byte, expired expiry) error {
	for from := []byte{}; from != nil && s.ctx.Err() == nil; {
		var doomed [][]byte
		err := s.store.View(func(tx *bolt.Tx) error {
			c := tx.Bucket(bucket).Cursor()
			key, value := c.Seek(from)
			for n := 0; key != nil && n < sweepBatch; n++ {
				if expired(tx, key, value) {
					doomed = append(doomed, bytes.Clone(key))
				}
				key, value = c.Next()
			}
			from = bytes.Clone(key)
			return nil
		})
		if err == nil && len(doomed) > 0 {
			err = s.store.Update(func(tx *bolt.Tx) (err error) {
				b := tx.Bucket(bucket)
				for _, key := range doomed {
					// It may have been written again since it was read.
					if value := b.Get(key); value == nil || expired(tx, key, value) {
						err = errors.Join(err, b.Delete(key))
					}
				}
				return err
			})
		}
		if err != nil {
			return err
		}
	}
	return s.ctx.Err()
}
