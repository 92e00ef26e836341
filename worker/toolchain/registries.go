package toolchain

import (
	"regexp"
	"sync"
)

// Registries lists the hosts of [Host.Registries] and those that npm and pip
// use by default. Asking those two takes a second, once after each change of
// tools, so call it only when a connection depends on the answer.
func (s *Set) Registries() []string {
	snap := s.snapshot()
	snap.askOnce.Do(func() {
		v := &survey{stamps: stamps{}, env: s.env, path: snap.Host.Path, registries: map[string]bool{}}
		for _, host := range snap.Host.Registries {
			v.registries[host] = true
		}
		var npm, pip string
		var probes sync.WaitGroup
		npmProgram, python := v.lookPath("npm"), v.lookPath("python3")
		probes.Go(func() { npm = v.ask(npmProgram, "config", "get", "registry") })
		probes.Go(func() { pip = v.ask(python, "-I", "-m", "pip", "download", "--help") })
		probes.Wait()
		v.mirrors(regexp.MustCompile(`(?m)^https?://\S+`).FindString(npm))
		if m := regexp.MustCompile(`\(default\s+(https?://[^\s)]+)`).FindStringSubmatch(pip); m != nil {
			v.mirrors(m[1])
		}
		snap.registries = sortedKeys(v.registries)
	})
	return snap.registries
}
