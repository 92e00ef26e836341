package store

const (
	maxStretchBytes = 256 << 10
	// maxGapBytes costs less to read and skip than a system call does.
	maxGapBytes = 8 << 10
)

// A stretch is a part of a pack that was read at once. Blobs that were stored
// together, such as the files of a folder, are usually wanted together too.
type stretch struct {
	place
	buf *[]byte
}

// blob returns the payload of the first of wanted, and reads ahead for the others.
// It leaves every failure to [Store.fetch], which knows what to do about it.
func (st *stretch) blob(s *Store, wanted []entry, id identity) ([]byte, bool) {
	e := wanted[0]
	if e.kind != kindBlob || !st.covers(e) && !st.read(s, wanted) {
		return nil, false
	}
	r := record((*st.buf)[e.offset-st.offset:][:e.length])
	if r.check() != nil || r.identity() != id {
		return nil, false
	}
	return r.payload(), true
}

func (e entry) end() int64 { return int64(e.offset) + int64(e.length) }

func (st *stretch) covers(e entry) bool {
	return e.pack == st.pack && e.offset >= st.offset && e.end() <= int64(st.offset)+int64(len(*st.buf))
}

func (st *stretch) read(s *Store, wanted []entry) bool {
	st.place = wanted[0].place
	start, end := int64(st.offset), wanted[0].end()
	for _, e := range wanted[1:] {
		if gap := int64(e.offset) - end; e.kind != kindBlob || e.pack != st.pack || gap < 0 || gap > maxGapBytes || e.end()-start > maxStretchBytes {
			break
		}
		end = e.end()
	}
	if p := s.pack(st.pack); p == nil || s.readFull(p.file, resize(st.buf, int(end-start)), start) != nil {
		resize(st.buf, 0)
		return false
	}
	return true
}
