package jobs

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/records"
	"github.com/ciresk/ciresk/frontend/api"
)

// The buckets. An index key is a hash from [indexKey]; values are JSON unless said.
var (
	jobsBucket     = []byte("jobs")          // org, NUL, job id: record
	tasksBucket    = []byte("job-tasks")     // job id, task number: taskRecord
	openBucket     = []byte("jobs-open")     // job id: org, as text
	requestsBucket = []byte("job-requests")  // index key of a request id: answer
	treesBucket    = []byte("jobs-by-tree")  // index key, job id: nothing
	runsBucket     = []byte("runs")          // index key of an action, job id: task number
	recordedBucket = []byte("last-recorded") // index key of a task: recorded
	warmBucket     = []byte("warm-epochs")   // index key of a repository: epoch, as text
	usageBucket    = []byte("usage")         // org, NUL, date: api.DayUsage
	flakyBucket    = []byte("flaky-tests")   // org, NUL, index key: api.FlakyTest
	auditsBucket   = []byte("audits")        // org, NUL, id: api.AuditFinding
)

// An answer is the job that a request id got.
type answer struct {
	Job          string     `json:"job"`
	Asked        cas.Digest `json:"asked"`
	Deduplicated bool       `json:"deduplicated,omitempty"`
}

type store struct {
	*records.DB

	mu   sync.Mutex
	tick uint64
}

func openStore(db *records.DB) (*store, error) {
	err := db.Ensure(jobsBucket, tasksBucket, openBucket, requestsBucket, treesBucket, runsBucket,
		recordedBucket, warmBucket, usageBucket, flakyBucket, auditsBucket)
	if err != nil {
		return nil, fmt.Errorf("open the job records: %w", err)
	}
	return &store{DB: db}, nil
}

const (
	idAlphabet = "0123456789abcdefghjkmnpqrstvwxyz"
	idLength   = 13
)

// newID returns an id that sorts after those before it: the time in
// milliseconds, then random bits that keep two cells' ids apart.
func (s *store) newID(now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick = max(s.tick+1, idTick(now)|rand.Uint64N(1<<16))
	return formatID(s.tick)
}

// idTick is 0 before 1970, where a retention of a century reaches.
func idTick(t time.Time) uint64 { return uint64(max(t.UnixMilli(), 0)) << 17 }

func formatID(tick uint64) string {
	id := [idLength]byte{'j'}
	for i := idLength - 1; i > 0; i, tick = i-1, tick>>5 {
		id[i] = idAlphabet[tick&31]
	}
	return string(id[:])
}

func orgKey(org, rest string) []byte { return []byte(org + "\x00" + rest) }

func number(i int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(i)) }

func put[T any](tx *bolt.Tx, bucket, key []byte, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode an entry of %s: %w", bucket, err)
	}
	return tx.Bucket(bucket).Put(key, data)
}

// get returns nil for an absent key.
func get[T any](tx *bolt.Tx, bucket, key []byte) (*T, error) {
	data := tx.Bucket(bucket).Get(key)
	if data == nil {
		return nil, nil //nolint:nilnil // Most callers treat absence as the ordinary case.
	}
	return decode[T](data)
}

func decode[T any](data []byte) (*T, error) {
	value := new(T)
	if err := json.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("read a stored %T: %w", *value, err)
	}
	return value, nil
}

// descending yields what follows prefix in each key, and the value, from the
// last key before prefix+before. An empty before starts at the end.
func descending(tx *bolt.Tx, bucket, prefix []byte, before string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if before == "" {
			before = string(bytes.Repeat([]byte{0xff}, 17))
		}
		c := tx.Bucket(bucket).Cursor()
		k, _ := c.Seek(slices.Concat(prefix, []byte(before)))
		step := c.Prev
		if k == nil {
			step = c.Last
		}
		for k, v := step(); k != nil && bytes.HasPrefix(k, prefix); k, v = c.Prev() {
			if !yield(string(k[len(prefix):]), v) {
				return
			}
		}
	}
}

func putJob(tx *bolt.Tx, rec *record) error {
	return put(tx, jobsBucket, orgKey(rec.Org, rec.ID), rec)
}

func taskKey(id string, i int) []byte { return append([]byte(id), number(i)...) }

// putTask also indexes a task that ran, for history and for explaining misses.
func putTask(tx *bolt.Tx, rec *record, i int, t *taskRecord) error {
	if err := put(tx, tasksBucket, taskKey(rec.ID, i), t); err != nil || t.Attempts == 0 {
		return err
	}
	own := rec.partitions()[0]
	if t.Written {
		if err := put(tx, recordedBucket, rec.taskKey(own, t.Name), recorded{rec.ID, t.Action, t.Environment}); err != nil {
			return err
		}
	}
	return tx.Bucket(runsBucket).Put(append(rec.actionKey(own, t.Action), rec.ID...), number(i))
}

// create stores a new job, and the request id that made it.
func (s *store) create(rec *record, request []byte, a answer) error {
	return s.Update(func(tx *bolt.Tx) error {
		return errors.Join(
			putJob(tx, rec),
			tx.Bucket(openBucket).Put([]byte(rec.ID), []byte(rec.Org)),
			putAnswer(tx, request, a),
		)
	})
}

func putAnswer(tx *bolt.Tx, request []byte, a answer) error {
	if request == nil {
		return nil
	}
	return put(tx, requestsBucket, request, a)
}

func (s *store) load(org, id string) (rec *record, err error) {
	err = s.View(func(tx *bolt.Tx) error {
		rec, err = loadJob(tx, org, id)
		return err
	})
	if err == nil && rec == nil {
		return nil, api.Errorf(api.CodeNotFound, "no job %.40q; `ciresk ci jobs` lists those that the cell has", id)
	}
	return rec, err
}

// loadJob returns nil for an absent job. An unfinished one has only the tasks that ended.
func loadJob(tx *bolt.Tx, org, id string) (*record, error) {
	rec, err := get[record](tx, jobsBucket, orgKey(org, id))
	if rec == nil {
		return nil, err
	}
	for _, data := range descending(tx, tasksBucket, []byte(id), "") {
		t, err := decode[taskRecord](data)
		if err != nil {
			return nil, err
		}
		rec.Tasks = append(rec.Tasks, *t)
	}
	slices.Reverse(rec.Tasks)
	return rec, nil
}

// A run is a task that ran in some job.
type run struct {
	job string
	*taskRecord
}

// runsOf returns up to limit other runs of an action in each partition that rec reads, latest first.
func (s *store) runsOf(rec *record, t *taskRecord, before string, limit int) (runs []run, err error) {
	err = s.View(func(tx *bolt.Tx) error {
		for _, partition := range rec.partitions() {
			left := limit
			for id, i := range descending(tx, runsBucket, rec.actionKey(partition, t.Action), before) {
				other, err := get[taskRecord](tx, tasksBucket, append([]byte(id), i...))
				if err != nil {
					return err
				}
				if other == nil || id == rec.ID {
					continue
				}
				runs = append(runs, run{id, other})
				if left--; left == 0 {
					break
				}
			}
		}
		return nil
	})
	return runs, err
}
