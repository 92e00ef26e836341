package targets

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/ciresk/ciresk/manifest"
)

const (
	maxSourceBytes = 16 << 20
	maxScanDepth   = 200
	// These are estimates. A full shelf starts again from nothing.
	maxFolderBytes = 32 << 20
	maxFileBytes   = 16 << 20
)

// A Cache remembers what was found in files and folders by their content, so
// that a selection reads only what changed. It is safe for concurrent use.
type Cache struct {
	mu sync.Mutex
	// Apart, so that a tree's many files cannot push out its folders, each of which stands for all that it holds.
	folders, files shelf
}

type shelf struct {
	found        map[cacheKey]*folder
	bytes, limit int
}

func (c *Cache) shelfFor(key cacheKey) *shelf {
	if key.isDir {
		return &c.folders
	}
	return &c.files
}

type cacheKey struct {
	ecosystem manifest.Ecosystem
	// name counts because it decides how a file is read, and whether a folder is.
	name, content string
	isDir         bool
}

// NewCache returns an empty Cache.
func NewCache() *Cache {
	return &Cache{folders: shelf{limit: maxFolderBytes}, files: shelf{limit: maxFileBytes}}
}

func (c *Cache) get(key cacheKey) *folder {
	if c == nil || key.content == "" {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shelfFor(key).found[key]
}

func (c *Cache) put(key cacheKey, f *folder) {
	if c == nil || key.content == "" {
		return
	}
	size := 500 + 40*len(f.subs) + 50*(f.code.count()+f.tests.count())
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.shelfFor(key)
	if s.bytes += size; s.found == nil || s.bytes > s.limit {
		s.found, s.bytes = map[cacheKey]*folder{}, size
	}
	s.found[key] = f
}

// A folder is what discovery needs to know of one folder. It does not depend
// on where the folder lies, and never changes once made. What a single file
// adds to its folder has the same form.
type folder struct {
	// code and tests include the subfolders that are no packages.
	code, tests uses
	// subs lead to packages.
	subs []sub

	// hasGo is set by any Go file, portable by one that no constraint can
	// exclude, and builds by such a one that is no test.
	hasGo, portable, builds bool

	module *goModule
	crate  *cargoFile
	pkg    *packageFile
	// broken says why a file here could not be understood.
	broken string
}

type sub struct {
	name string
	*folder
}

// uses is what source files name outside of themselves.
type uses struct {
	imports, embeds []string
	// paths lead out of the folder. rootPaths are as written, for Rust, whose tests run in the crate's root.
	paths, rootPaths []string
	// aliases are the starts of the imports that a JavaScript tool's settings redirect.
	aliases []string
	marks   marks
}

// marks are what any of the files has been seen to be or do.
type marks uint8

const (
	isGoFile marks = 1 << iota
	namesTestdata
	runsBuiltPrograms
)

func (u *uses) has(m marks) bool { return u.marks&m != 0 }

func (u *uses) count() int {
	return len(u.imports) + len(u.embeds) + len(u.paths) + len(u.rootPaths) + len(u.aliases)
}

// merge adds what another uses, which lies in the subfolder dir, or here if that is empty.
func (u *uses) merge(other uses, dir string) {
	u.imports = append(u.imports, other.imports...)
	u.embeds = append(u.embeds, other.embeds...)
	u.rootPaths = append(u.rootPaths, other.rootPaths...)
	u.aliases = append(u.aliases, other.aliases...)
	u.marks |= other.marks
	for _, name := range other.paths {
		if name = path.Join(dir, name); dir == "" || name == "." || strings.HasPrefix(name, "..") {
			u.paths = append(u.paths, name)
		}
	}
}

func (u *uses) compact() {
	for _, list := range []*[]string{&u.imports, &u.embeds, &u.paths, &u.rootPaths, &u.aliases} {
		slices.Sort(*list)
		*list = slices.Clone(slices.Compact(*list))
	}
}

func (f *folder) isPackage() bool {
	return f.hasGo || f.module != nil || f.crate != nil || f.pkg != nil || f.broken != ""
}

// walk visits the folders that lead to packages, parents first.
func (f *folder) walk(dir string, visit func(dir string, f *folder)) {
	visit(dir, f)
	for _, s := range f.subs {
		if dir == "." {
			s.walk(s.name, visit)
		} else {
			s.walk(dir+"/"+s.name, visit)
		}
	}
}

type scanner struct {
	tree      fs.FS
	ecosystem manifest.Ecosystem
	cache     *Cache
}

func (s *scanner) root() (*folder, error) {
	info, err := fs.Stat(s.tree, ".")
	if err != nil {
		return nil, fmt.Errorf("the tree cannot be read: %w", err)
	}
	return s.scan(".", info, 0)
}

// scan reads a folder or a file, unless its content is known.
func (s *scanner) scan(name string, info fs.FileInfo, depth int) (f *folder, err error) {
	key := cacheKey{ecosystem: s.ecosystem, name: info.Name(), isDir: info.IsDir()}
	if identified, ok := info.(interface{ ContentID() string }); ok {
		key.content = identified.ContentID()
	}
	if f = s.cache.get(key); f != nil {
		return f, nil
	}
	if info.IsDir() {
		f, err = s.scanFolder(name, depth)
	} else {
		f, err = s.scanFile(name, info)
	}
	if err == nil {
		s.cache.put(key, f)
	}
	return f, err
}

func (s *scanner) scanFolder(dir string, depth int) (*folder, error) {
	entries, err := fs.ReadDir(s.tree, dir)
	if err != nil {
		return nil, fmt.Errorf("the tree cannot be read: %w", err)
	}
	if depth > maxScanDepth {
		return nil, fmt.Errorf("folders nest more than %d deep", maxScanDepth)
	}
	f := new(folder)
	for _, entry := range entries {
		base := entry.Name()
		isLink := entry.Type()&fs.ModeSymlink != 0
		if entry.IsDir() && s.skips(base) || !entry.IsDir() && !isLink && s.readerFor(base) == nil {
			continue
		}
		name := path.Join(dir, base)
		if isLink {
			if err := s.addLink(f, name); err != nil {
				return nil, err
			}
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return nil, fmt.Errorf("the tree cannot be read: %w", err)
		}
		part, err := s.scan(name, info, depth+1)
		if err != nil {
			return nil, err
		}
		if entry.IsDir() {
			f.addFolder(base, part)
		} else {
			f.addFile(part)
		}
	}
	if s.ecosystem == manifest.Go && path.Base(dir) == "testdata" {
		// Its Go files are data, but its links still lead somewhere.
		data := new(folder)
		f.walk(".", func(dir string, f *folder) {
			data.tests.merge(uses{paths: slices.Concat(f.code.paths, f.tests.paths)}, dir)
		})
		f = data
	}
	f.code.compact()
	f.tests.compact()
	return f, nil
}

func (s *scanner) skips(dir string) bool {
	if s.ecosystem == manifest.Go {
		return dir == "vendor" || dir == "node_modules" || dir[0] == '.' || dir[0] == '_'
	}
	return dir == "node_modules" || dir == ".git" || dir == ".yarn"
}

// addLink counts a link as a use of what it points at. A link to source hides
// its imports, so it may use anything.
func (s *scanner) addLink(f *folder, name string) error {
	target, err := fs.ReadLink(s.tree, name)
	if err != nil {
		return fmt.Errorf("the tree cannot be read: %w", err)
	}
	if base := path.Base(name); s.ecosystem == manifest.Go && s.readerFor(base) != nil || base == "Cargo.toml" || base == "package.json" {
		f.broken = base + " is a symbolic link"
	} else if !path.IsAbs(target) {
		f.code.paths = append(f.code.paths, target)
	}
	return nil
}

func (f *folder) addFolder(name string, part *folder) {
	if part.isPackage() || len(part.subs) > 0 {
		f.subs = append(f.subs, sub{name, part})
	}
	if !part.isPackage() {
		f.code.merge(part.code, name)
		f.tests.merge(part.tests, name)
	}
}

func (f *folder) addFile(part *folder) {
	f.code.merge(part.code, "")
	f.tests.merge(part.tests, "")
	f.hasGo, f.portable, f.builds = f.hasGo || part.hasGo, f.portable || part.portable, f.builds || part.builds
	if part.module != nil || part.crate != nil || part.pkg != nil {
		f.module, f.crate, f.pkg = part.module, part.crate, part.pkg
	}
	if part.broken != "" {
		f.broken = part.broken
	}
}

func (s *scanner) readerFor(name string) func(name string, data []byte) (*folder, error) {
	switch s.ecosystem {
	case manifest.Go:
		return goReaderFor(name)
	case manifest.Cargo:
		return cargoReaderFor(name)
	}
	return npmReaderFor(name)
}

func (s *scanner) scanFile(name string, info fs.FileInfo) (*folder, error) {
	if info.Size() > maxSourceBytes {
		return &folder{broken: fmt.Sprintf("%s is over %d MiB", info.Name(), maxSourceBytes>>20)}, nil
	}
	data, err := s.read(name)
	if err != nil {
		return nil, fmt.Errorf("the tree cannot be read: %w", err)
	}
	f, err := s.readerFor(info.Name())(info.Name(), data)
	if err != nil {
		return &folder{broken: info.Name() + " cannot be parsed"}, nil
	}
	return f, nil
}

func (s *scanner) read(name string) ([]byte, error) {
	data, err := fs.ReadFile(s.tree, name)
	return manifest.WithoutBOM(data), err
}

func brokenError(dir string, f *folder) error { return fmt.Errorf("%s", path.Join(dir, f.broken)) }
