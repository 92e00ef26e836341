package worktree

import "strings"

// Changes hold the folders in which something happened. The zero value holds
// none, and a nil *Changes stands for every folder. Files are not named, since
// an event may spell a name otherwise than the listing does, where case is folded.
type Changes struct {
	// below has a nil value where a whole subtree is in doubt.
	below map[string]*Changes
}

// Touch records that something happened to an entry of the folder at path.
func (c *Changes) Touch(path string) { c.reach(path) }

// Replace records that the entry name of the folder at path may be another folder than before.
func (c *Changes) Replace(path, name string) {
	if at := c.reach(path); at != nil {
		at.put(name, nil)
	}
}

func (c *Changes) put(name string, below *Changes) {
	if c.below == nil {
		c.below = map[string]*Changes{}
	}
	c.below[name] = below
}

func (c *Changes) reach(path string) *Changes {
	for c != nil && path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		if _, ok := c.below[name]; !ok {
			c.put(name, &Changes{})
		}
		c = c.below[name]
	}
	return c
}

// in returns the changes within a subfolder, and whether it was touched at all.
func (c *Changes) in(name string) (*Changes, bool) {
	if c == nil {
		return nil, true
	}
	if below, ok := c.below[name]; ok {
		return below, true
	}
	return &untouched, false
}

var untouched Changes
