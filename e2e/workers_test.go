package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
)

// A netns is a network namespace of the test's own, with no way out.
type netns struct {
	pid int
	// enter is the start of a command line that runs the rest inside.
	enter string
}

// newNetns makes a namespace from within parent, or from this process if that is zero.
func newNetns(w *world, parent netns) netns {
	w.t.Helper()
	unshare, nsenter := "unshare --net", "nsenter --net"
	if os.Geteuid() != 0 {
		nsenter += " --user --preserve-credentials"
		if parent.pid == 0 {
			unshare += " --map-root-user"
		}
	}
	probe := w.sh(parent.enter + unshare + " ip link add name near type veth peer name far && command -v nsenter")
	need.That(w.t, probe.code == 0, "network namespaces, veth, ip, unshare and nsenter")
	holder := w.spawn(exec.Command("sh", "-c", "exec "+parent.enter+unshare+" sh -c 'ip link set lo up && echo ready && exec sleep 3600'"))
	holder.await("ready")
	pid := holder.cmd.Process.Pid
	return netns{pid, fmt.Sprintf("%s --target %d ", nsenter, pid)}
}

// inside returns the same world with ciresk running in n.
func (n netns) inside(w *world) *world {
	other := *w
	other.program = filepath.Join(w.home, fmt.Sprint("ciresk-in-", n.pid))
	w.with("SCRIPT="+fmt.Sprintf("#!/bin/sh\nexec %s%q \"$@\"\n", n.enter, w.program), "FILE="+other.program).
		sh(`printf %s "$SCRIPT" >"$FILE" && chmod +x "$FILE"`).exits(0)
	return &other
}

// writeCertificate writes cert.pem and key.pem, self-signed, into dir.
func writeCertificate(w *world, dir string, addresses ...string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.must(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	w.must(err)
	w.write(filepath.Join(dir, "cert.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	w.write(filepath.Join(dir, "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

func TestAJobOutlivesItsWorkerAndItsLink(t *testing.T) {
	t.Parallel()
	host := newWorld(t, "tasks:\n  check:\n    run: ciresk-test-step; grep right verdict\n")
	hub := newNetns(host, netns{})
	data := filepath.Join(host.home, "cell")
	ca := filepath.Join(data, "cert.pem")
	writeCertificate(host, data, "127.0.0.1", "10.9.0.1", "10.9.1.1")
	host.write(filepath.Join(data, "cell.yaml"), "tls: {cert: cert.pem, key: key.pem}\nworker: {enabled: false}\n")
	w := hub.inside(host)
	w.start("cell", "serve", "--data", data, "--http", "127.0.0.1:8443", "--grpc", "0.0.0.0:9443").await("ready")
	w = w.with("CIRESK_CI_URL=https://127.0.0.1:8443", "SSL_CERT_FILE="+ca, "CIRESK_CI_TOKEN="+strings.TrimSpace(w.read(filepath.Join(data, "token"))))

	// The task hangs on one worker, and gets on with it on the other.
	machine := func(i int, name, step string, keyFlags ...string) func() *process {
		ns := newNetns(host, hub)
		host.sh(fmt.Sprintf(`%[1]ssh -ec 'ip link add name %[3]s type veth peer name eth0 netns %[4]d; ip address add 10.9.%[5]d.1/24 dev %[3]s; ip link set %[3]s up' &&
			%[2]ssh -ec 'ip address add 10.9.%[5]d.2/24 dev eth0; ip link set eth0 up'`, hub.enter, ns.enter, name, ns.pid, i)).exits(0)
		bin := filepath.Join(scratchDir(t), "bin")
		host.write(filepath.Join(bin, "ciresk-test-step"), "#!/bin/sh\n"+step+"\n")
		worker := ns.inside(host).with("PATH="+bin+":/usr/bin:/bin", "CIRESK_CI_TOKEN="+newKey(w, name, append(keyFlags, "--scopes", "worker")...))
		return func() *process {
			p := worker.start("worker", "--cell", fmt.Sprintf("10.9.%d.1:9443", i), "--ca", ca, "--name", name,
				"--data", filepath.Join(host.home, name), "--allow-unisolated")
			p.await("joined the cell")
			return p
		}
	}
	startStuck, startSound := machine(0, "stuck", "echo hanging; exec sleep 200"), machine(1, "sound", "echo working", "--shared")

	var spent float64
	interrupt := func(verdict string, code int, fault func(stuck *process)) *process {
		stuck := startStuck()
		w.write("verdict", verdict)
		id := w.summary(0, "ci", "run", "check").ID
		w.start("ci", "logs", id, "--follow").await("hanging")
		sound := startSound()
		fault(stuck)
		job := w.summary(code, "ci", "wait", id)
		if task := taskOf(t, job, "check"); task.Worker != "sound" {
			t.Fatalf("the verdict came from %+v", task)
		}
		w.ok("ci", "logs", id, "--all").says("working").omits("hanging")
		spent += job.Cost
		if used := ask[api.BudgetReport](w, 0, "ci", "budget").Budget.Day.Used; math.Abs(used-spent) > 0.005 {
			t.Errorf("charged %g in all for jobs that cost %g", used, spent)
		}
		sound.signal(syscall.SIGTERM)
		sound.wait().exits(0)
		return stuck
	}
	interrupt("right", 0, func(stuck *process) { stuck.signal(os.Kill); stuck.wait() })
	stuck := interrupt("wrong", 1, func(*process) { host.sh(hub.enter + "ip link set stuck down").exits(0) })

	// Only a worker that has dialled again can hear that its key is revoked.
	stuck.await("heard nothing")
	host.sh(hub.enter + "ip link set stuck up").exits(0)
	w.ok("key", "revoke", "stuck")
	stuck.wait().exits(3).says("refused the worker key")
}

func TestAWorkerNamesWhatIsWrongWithItsSettings(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	address := ask[cellAddresses](w, 0, "cell", "start").Data.GRPC
	w.run("worker").exits(2).says("--cell")
	w.run("worker", "--cell", address).exits(3).says("--scopes worker")
	w.with("CIRESK_CI_TOKEN="+newKey(w, "person")).run("worker", "--cell", address, "--allow-unisolated").exits(3).says("may not lease")

	w.write("token", "\ufeff"+newKey(w, "builder", "--scopes", "worker")+"\r\n")
	join := []string{"worker", "--cell", address, "--token-file", "token", "--allow-unisolated"}
	for flag, value := range map[string]string{"--slots": "0", "--label": "gpu", "--cache-size": "lots", "--ca": "absent.pem"} {
		w.run(append(join, flag, value)...).exits(2).says(value)
	}
	w.start(append(join, "--name", "gpu-box", "--label", "gpu=yes")...).await("joined the cell")
	w.run(join...).exits(2).says("another worker is using")
	w.write(".ciresk/ci.yaml", "tasks:\n  check:\n    run: exit 0\n    platform: {gpu: \"yes\"}\n")
	if task := taskOf(t, w.summary(0, "ci", "check"), "check"); task.Worker != "gpu-box" {
		t.Errorf("ran on %q", task.Worker)
	}
}
