package worktree

import (
	"encoding/binary"
	"io/fs"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ciresk/ciresk/cas/merkle"
)

// A stamp says which version of a file or folder was read: on disk its size,
// mtime, ctime and inode, in a commit its object id. The zero stamp vouches for nothing.
type stamp [32]byte

func (s stamp) vouchesFor(now stamp) bool { return s == now && s != stamp{} }

// A status is what lstat says. Sockets, pipes and devices have no kind.
type status struct {
	kind         merkle.Kind
	executable   bool
	linked       bool // it has other names, through which it can change unseen
	size         int64
	mtime, ctime int64 // ctime is 0 where the system has none
	inode        uint64
}

func kindOf(mode fs.FileMode) merkle.Kind {
	switch mode.Type() {
	case 0:
		return merkle.File
	case fs.ModeDir:
		return merkle.Dir
	case fs.ModeSymlink:
		return merkle.Symlink
	}
	return 0
}

// How long after a write a second one may still get the same ctime.
const (
	tick        = 25 * time.Millisecond // kernels stamp files from a clock up to 10 ms behind
	coarseTick  = 2*time.Second + tick  // some file systems keep whole or even seconds
	networkTick = 30 * time.Second      // a file server has a clock of its own
)

// A horizon is the time, in Unix nanoseconds, from which a ctime is too recent to trust.
type horizon int64

func horizonOf(root string) horizon {
	margin := tick
	if !OnLocalDisk(root) {
		margin = networkTick
	}
	return horizon(time.Now().Add(-margin).UnixNano())
}

// stamp is zero for a file that could be written again without its status changing.
func (h horizon) stamp(st *status) (s stamp) {
	settled := st.ctime
	if st.ctime%int64(10*time.Millisecond) == 0 {
		settled += int64(coarseTick)
	}
	if st.ctime == 0 || settled >= int64(h) {
		return s
	}
	binary.LittleEndian.PutUint64(s[0:], uint64(st.size))
	binary.LittleEndian.PutUint64(s[8:], uint64(st.mtime))
	binary.LittleEndian.PutUint64(s[16:], uint64(st.ctime))
	binary.LittleEndian.PutUint64(s[24:], st.inode)
	return s
}

// A mark sums up everything that an answer from git depended on. While it is
// the same, so is the answer.
type mark uint64

func (m mark) with(text string) mark {
	d := xxhash.NewWithSeed(uint64(m))
	_, _ = d.WriteString(text)
	return mark(d.Sum64())
}

func (m mark) withMark(other mark) mark {
	return m.with(string(binary.LittleEndian.AppendUint64(nil, uint64(other))))
}

// withStamp gives a mark that never comes again if s vouches for nothing.
func (m mark) withStamp(s stamp) mark {
	if s == (stamp{}) {
		return mark(rand.Uint64())
	}
	return m.with(string(s[:]))
}

// withFiles adds the versions of files, any of which may be absent.
func (m mark) withFiles(h horizon, paths ...string) mark {
	for _, path := range paths {
		m = m.with(path)
		// A device, as when a setting names /dev/null, has times that mean nothing.
		if st, err := statPath(path); err == nil && st.kind == merkle.File {
			m = m.withStamp(h.stamp(&st))
		}
	}
	return m
}
