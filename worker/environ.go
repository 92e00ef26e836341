package worker

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/worker/egress"
	"github.com/ciresk/ciresk/worker/sandbox"
)

// defaultPath serves a command that brings no PATH.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// environ layers the command's variables over the worker's defaults, and the secrets over both.
func (r *run) environ(dir string) []string {
	env := map[string]string{"HOME": sandbox.Home, "TMPDIR": sandbox.Tmp, "USER": sandbox.User, "PWD": dir}
	set := func(pairs []string) {
		for _, pair := range pairs {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = value
		}
	}
	if !r.isolated {
		r.borrowEnviron(env)
	} else if r.hasProxy() {
		set(egress.Environ(fmt.Sprint("127.0.0.1:", proxyPort)))
	}
	var hostPath []string
	if r.hostTools {
		env["LANG"], hostPath = "C.UTF-8", r.host.Path
		set(r.host.Env)
	}
	set(r.pinned.Env)
	set(r.distrust.Env)
	if r.pinned.RootFS != "" {
		env["HOME"] = sandbox.Home // the image's own is read-only
	} else if len(hostPath) == 0 {
		hostPath = []string{defaultPath}
	}
	env["PATH"] = cmp.Or(strings.Join(slices.Concat(r.pinned.Path, hostPath), string(os.PathListSeparator)), defaultPath)
	for _, v := range r.lease.GetCommand().GetEnvironmentVariables() {
		env[v.GetName()] = v.GetValue()
	}
	if r.distrust.Path != "" {
		env["PATH"] += string(os.PathListSeparator) + r.distrust.Path
	}
	for name, value := range r.conditions.GetSecrets() {
		env[name] = value
	}
	pairs := make([]string, 0, len(env))
	for name, value := range env {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

// borrowEnviron adds what a command needs to work outside a sandbox, where it
// is the worker's user on the worker's network.
func (r *run) borrowEnviron(env map[string]string) {
	env["HOME"], env["TMPDIR"] = r.space.HomeDir(), r.space.TmpDir()
	// The workspace may lie inside some repository, which is not the task's.
	env["GIT_CEILING_DIRECTORIES"] = r.config.Dir
	names := []string{"USER", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"}
	if runtime.GOOS == "windows" {
		env["USERPROFILE"], env["APPDATA"], env["LOCALAPPDATA"] = env["HOME"], env["HOME"], env["HOME"]
		env["TEMP"], env["TMP"] = env["TMPDIR"], env["TMPDIR"]
		names = []string{"SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}
	}
	for _, name := range names {
		if value, ok := os.LookupEnv(name); ok {
			env[name] = value
		}
	}
}
