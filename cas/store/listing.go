package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
)

// A listing names the records of one pack, so that start-up need not read the
// pack. It is never synced: a listing that is absent or fails its checksum is
// made again from the pack.
const (
	listedBytes     = len(key{}) + 8 + 4 + 4 + 1
	listedFileBytes = 16

	recencyName  = "recency"
	recencyBytes = len(key{}) + 8
)

func appendListed(buf []byte, it item) []byte {
	buf = le.AppendUint64(append(buf, it.key[:]...), uint64(it.used))
	buf = append(le.AppendUint32(le.AppendUint32(buf, it.offset), it.length), byte(it.kind))
	if it.kind == kindFile {
		buf = le.AppendUint64(le.AppendUint64(buf, it.file.number), uint64(it.file.size))
	}
	return buf
}

func eachListed(p *pack, listing []byte, visit func(item)) {
	for len(listing) >= listedBytes {
		it := item{key: key(listing), entry: entry{
			used:   int64(le.Uint64(listing[16:])),
			place:  place{p.id, le.Uint32(listing[24:])},
			length: le.Uint32(listing[28:]),
			kind:   kind(listing[32]),
		}}
		listing = listing[listedBytes:]
		if it.kind == kindFile {
			it.file = file{le.Uint64(listing), int64(le.Uint64(listing[8:]))}
			listing = listing[listedFileBytes:]
		}
		visit(it)
	}
}

// saveListing ends the listing with the pack's size, which shows up a pack that was cut short.
func (s *Store) saveListing(p *pack, listing []byte) error {
	return writeChecked(s.path(packName(p.id, listingSuffix)), le.AppendUint64(listing, uint64(p.size.Load())))
}

func (s *Store) readListing(p *pack) ([]byte, bool) {
	data, ok := readChecked(s.path(packName(p.id, listingSuffix)))
	end := len(data) - 8
	if !ok || end < 0 || int64(le.Uint64(data[end:])) != p.size.Load() {
		return nil, false
	}
	return data[:end], true
}

// scanPack makes a listing from the records themselves. It stops at a damaged
// header instead of searching for the next: a blob may hold bytes that look like one.
func scanPack(p *pack, modified int64) (listing []byte, err error) {
	size := p.size.Load()
	in := bufio.NewReaderSize(io.NewSectionReader(p.file, 0, size), 256<<10)
	var buf []byte
	for offset := int64(0); offset+int64(headerBytes) <= size; offset += int64(len(buf)) {
		header, err := in.Peek(headerBytes)
		if err == nil {
			if r := record(header); !r.headerIsSound() || offset+int64(r.length()) > size {
				break
			}
			_, err = io.ReadFull(in, resize(&buf, int(record(header).length())))
		}
		if errors.Is(err, syscall.EIO) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("read %s: %w", p.file.Name(), err)
		}
		// A void result is listed too, to shadow any copy of it in an older pack.
		if r := record(buf); !errors.Is(r.check(), errDamaged) {
			it := r.item()
			it.offset, it.used = uint32(offset), modified-size+offset
			listing = appendListed(listing, it)
		}
	}
	return listing, nil
}

// saveRecency keeps the order of use across a restart.
func (s *Store) saveRecency() error {
	var data []byte
	for it := range s.index.all {
		if it.renewed {
			data = le.AppendUint64(append(data, it.key[:]...), uint64(it.used))
		}
	}
	return writeChecked(s.path(recencyName), data)
}

func (s *Store) loadRecency() {
	data, _ := readChecked(s.path(recencyName))
	for row := range slices.Chunk(data, recencyBytes) {
		s.index.use(key(row), int64(le.Uint64(row[len(key{}):])))
	}
}

func writeChecked(path string, data []byte) error {
	return os.WriteFile(path, le.AppendUint32(data, checksum(data)), 0o600)
}

func readChecked(path string) ([]byte, bool) {
	data, err := os.ReadFile(path)
	end := len(data) - 4
	if err != nil || end < 0 || le.Uint32(data[end:]) != checksum(data[:end]) {
		return nil, false
	}
	return data[:end], true
}
