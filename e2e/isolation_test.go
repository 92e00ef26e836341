package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

func TestATaskCannotReachTheCellItsFilesOrItsOwner(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  check: {run: ./probe}\n").with("OWNERS_KEY=private")
	w.write(filepath.Join(w.home, "notes"), "private")
	w.write("probe", "#!/bin/sh\npwd\n")
	w.ok("ci", "check")
	need.That(t, strings.Contains(w.ok("ci", "logs", "last", "--all").stdout, "\n/workspace\n"), "user namespaces")

	url := ask[struct{ URL string }](w, 0, "cell", "status").Data.URL
	address := strings.TrimPrefix(url, "http://")
	w.write("probe", fmt.Sprintf(`#!/usr/bin/env bash
ls -d %q %q %q 2>/dev/null && echo "leak: files"
cat /proc/[0-9]*/environ 2>/dev/null | grep -q OWNERS_KEY && echo "leak: environment"
(exec 3<>/dev/tcp/%s) 2>/dev/null && echo "leak: connection"
proxy=${HTTP_PROXY#http://}
exec 3<>/dev/tcp/${proxy/://}
printf 'CONNECT %s HTTP/1.0\r\n\r\n' >&3
head -n 1 <&3
sleep 600 &
exit 1
`, w.state, w.home, w.dir, strings.Replace(address, ":", "/", 1), address))
	w.run("ci", "check").exits(1).says("403 Forbidden", "refused "+address).omits("leak:")
}
