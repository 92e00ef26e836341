package upstream

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
)

const (
	stampBytes = 9
	// maxRecordBytes bounds what a stranger's entry can make the cell download.
	maxRecordBytes = 17 << 20
)

// A stamp orders what cells say of one action.
type stamp struct {
	at      int64 // Unix nanoseconds
	dropped bool
}

func (s stamp) encode() []byte {
	data := binary.BigEndian.AppendUint64(nil, uint64(s.at))
	if s.dropped {
		return append(data, 1)
	}
	return append(data, 0)
}

func decodeStamp(data []byte) stamp {
	if len(data) < stampBytes {
		return stamp{}
	}
	return stamp{int64(binary.BigEndian.Uint64(data)), data[8] != 0}
}

// results implements [cas.Results]. Upstream, a record is a blob of signature,
// stamp and result, named as the one output of an action-cache entry.
type results struct {
	storage        *Storage
	blobs          blobs
	org, partition string
	// stamps says how recent this cell's own knowledge of each action is.
	local, stamps cas.Results
}

// key is a signature too, so the cache keeps organizations and partitions apart without knowing of them.
func (r results) key(action cas.Digest) cas.Digest {
	return cas.Sum(r.storage.sign([]byte("key"), []byte(r.org), []byte(r.partition), []byte(action.String())))
}

func (r results) signature(key cas.Digest, body []byte) []byte {
	return r.storage.sign([]byte("record"), key.Hash[:], body)
}

func (r results) known(ctx context.Context, action cas.Digest) stamp {
	kept, _ := r.stamps.Get(ctx, action)
	return decodeStamp(kept.GetStdoutRaw())
}

// keep records a result, or with a dropped stamp its absence, in the local store.
func (r results) keep(ctx context.Context, action cas.Digest, at stamp, result *repb.ActionResult) (err error) {
	if at.dropped {
		err = r.local.Drop(ctx, action)
	} else {
		err = r.local.Put(ctx, action, result)
	}
	if err != nil {
		return err
	}
	return r.stamps.Put(ctx, action, &repb.ActionResult{StdoutRaw: at.encode()})
}

// Get asks the cache even when the local store has a result, since another cell may have dropped it.
func (r results) Get(ctx context.Context, action cas.Digest) (*repb.ActionResult, error) {
	theirs, shared, err := r.fetch(ctx, action)
	ours := r.known(ctx, action)
	if err == nil && theirs.at > ours.at {
		if err := r.keep(ctx, action, theirs, shared); err != nil {
			return nil, err
		}
		ours = theirs
	}
	result, failure := r.local.Get(ctx, action)
	switch {
	case ours.dropped:
		result, failure = nil, fmt.Errorf("result of action %s: %w", action, cas.ErrNotFound)
	case err == nil && theirs == ours && errors.Is(failure, cas.ErrNotFound):
		return r.restore(ctx, action, shared)
	}
	// The cache missed this cell's last word, in an outage, or someone put an old record back.
	if err == nil && theirs.at < ours.at && (ours.dropped || failure == nil) {
		_ = r.publish(ctx, action, ours, result)
	}
	return result, failure
}

// restore brings the blobs of a shared result into the local store.
func (r results) restore(ctx context.Context, action cas.Digest, result *repb.ActionResult) (*repb.ActionResult, error) {
	digests, err := cas.ResultBlobs(ctx, r.blobs, result)
	if err == nil {
		digests, err = r.blobs.local.Missing(ctx, digests)
	}
	if err == nil {
		r.blobs.pull(ctx, digests)
		err = cas.CheckResult(ctx, r.blobs.local, result)
	}
	if err != nil {
		return nil, fmt.Errorf("result of action %s: %w", action, err)
	}
	return result, nil
}

// next is later than all that this cell has heard, even if its clock is behind.
func (r results) next(ctx context.Context, action cas.Digest, dropped bool) stamp {
	return stamp{max(time.Now().UnixNano(), r.known(ctx, action).at+1), dropped}
}

func (r results) Put(ctx context.Context, action cas.Digest, result *repb.ActionResult) error {
	at := r.next(ctx, action, false)
	if err := r.keep(ctx, action, at, result); err != nil {
		return err
	}
	_ = r.publish(ctx, action, at, result)
	return nil
}

// Drop fails if the other cells cannot be told.
func (r results) Drop(ctx context.Context, action cas.Digest) error {
	at := r.next(ctx, action, true)
	if theirs, _, err := r.fetch(ctx, action); err == nil {
		at.at = max(at.at, theirs.at+1)
	}
	if err := r.keep(ctx, action, at, nil); err != nil {
		return err
	}
	if err := r.publish(ctx, action, at, nil); err != nil {
		return fmt.Errorf("the result is dropped here but not upstream; drop it again once the cache answers: %w", err)
	}
	return nil
}

// publish sends the result's blobs first, then its record, then the entry that names the record.
func (r results) publish(ctx context.Context, action cas.Digest, at stamp, result *repb.ActionResult) error {
	digests, err := cas.ResultBlobs(ctx, r.blobs, result)
	if err != nil {
		return err
	}
	if err := r.blobs.push(ctx, digests); err != nil {
		return err
	}
	body, err := proto.MarshalOptions{}.MarshalAppend(at.encode(), result)
	if err != nil {
		return err
	}
	key, remote := r.key(action), r.storage.remote
	record := cas.NewBlob(append(r.signature(key, body), body...))
	return r.storage.try(ctx, func() error {
		if err := remote.Blobs().Put(ctx, record); err != nil {
			return err
		}
		return remote.Results().Put(ctx, key, &repb.ActionResult{OutputFiles: []*repb.OutputFile{{Path: "record", Digest: record.Digest.Proto()}}})
	})
}

// fetch returns the cache's record for action, if it is authentic.
func (r results) fetch(ctx context.Context, action cas.Digest) (at stamp, result *repb.ActionResult, err error) {
	key, remote := r.key(action), r.storage.remote
	forged := fmt.Errorf("the entry %s is not signed with the cells' secret", key)
	err = r.storage.try(ctx, func() error {
		entry, err := remote.Results().Get(ctx, key)
		if err != nil {
			return err
		}
		named, err := cas.NamedBy(entry)
		if err != nil || len(named.Files) != 1 || named.Files[0].Size < sha256.Size+stampBytes || named.Files[0].Size > maxRecordBytes {
			return forged
		}
		return remote.Blobs().Read(ctx, named.Files, func(record cas.Blob) error {
			body := record.Data[sha256.Size:]
			if !hmac.Equal(record.Data[:sha256.Size], r.signature(key, body)) {
				return forged
			}
			at, result = decodeStamp(body), new(repb.ActionResult)
			return proto.Unmarshal(body[stampBytes:], result)
		})
	})
	return at, result, err
}
