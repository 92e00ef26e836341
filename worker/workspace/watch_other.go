//go:build !linux

package workspace

// A watcher is always nil on this system, so every command is followed by a scan.
type watcher struct{}

func newWatcher() *watcher                { return nil }
func (*watcher) add(*folder, string) bool { return false }
func (*watcher) forget(*folder)           {}
func (*watcher) retain(func())            {}
func (*watcher) drain() activity          { return activity{} }
func (*watcher) skip()                    {}
func (*watcher) close()                   {}
