package worktree

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

const (
	factsName = "facts.v1"
	maxFacts  = 1024
)

// facts remember what git answered, for as long as the files that it answered from are unchanged.
type facts struct {
	tree  *Tree
	mu    sync.Mutex
	known map[string]fact
}

type fact struct {
	mark   mark
	files  []string
	values []string
}

// A question returns its answer, and every file that the answer depends on.
type question func() (values, files []string, err error)

// recall answers the question called key. Given marks what else it depends on,
// and files are a guess at the files that it will name.
func (f *facts) recall(key string, given mark, h horizon, files []string, ask question) ([]string, error) {
	given = given.withMark(mark(Environment()))
	old, ok := f.get(key)
	if ok {
		files = old.files
	}
	// Files are marked before git reads them, so it is asked again if it names others.
	for attempt := 0; ; attempt++ {
		now := given.withFiles(h, files...)
		if ok && old.mark == now {
			return old.values, nil
		}
		values, named, err := ask()
		if err != nil {
			return nil, err
		}
		if slices.Equal(named, files) {
			f.put(key, fact{now, files, values})
			return values, nil
		}
		if attempt > 0 {
			return values, nil
		}
		files = named
	}
}

func (f *facts) path() string { return filepath.Join(f.tree.state, factsName) }

func (f *facts) get(key string) (fact, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.known == nil {
		f.known = map[string]fact{}
		if f.tree.state != "" {
			f.load()
		}
	}
	known, ok := f.known[key]
	return known, ok
}

func (f *facts) load() {
	data, _ := os.ReadFile(f.path())
	for r, _ := unseal(data); len(r) > 0; {
		key := r.texts()[0]
		f.known[key] = fact{mark(r.uint64()), r.texts(), r.texts()}
	}
}

func (f *facts) put(key string, value fact) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.known) >= maxFacts {
		clear(f.known)
	}
	f.known[key] = value
	if f.tree.MakeStateDir() != nil {
		return
	}
	var b []byte
	for key, known := range f.known {
		b = binary.LittleEndian.AppendUint64(appendTexts(b, []string{key}), uint64(known.mark))
		b = appendTexts(appendTexts(b, known.files), known.values)
	}
	_ = replaceFile(f.path(), func(file *os.File) error {
		_, err := file.Write(seal(b))
		return err
	})
}

func appendTexts(b []byte, texts []string) []byte {
	b = binary.LittleEndian.AppendUint32(b, uint32(len(texts)))
	for _, text := range texts {
		b = append(binary.LittleEndian.AppendUint32(b, uint32(len(text))), text...)
	}
	return b
}

func (c *cursor) texts() []string {
	texts := make([]string, c.uint32())
	for i := range texts {
		texts[i] = string(c.take(int(c.uint32())))
	}
	return texts
}
