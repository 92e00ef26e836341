package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/frontend/api"
)

// commitAndCheck ends the setting of a stage, and returns an edit of one file.
func (s *stage) commitAndCheck(edited string) (edit func() error, err error) {
	if err := s.commit(s.dir); err != nil {
		return nil, err
	}
	return tree{s.dir, edited}.edit, s.running(s.line("ci check"))()
}

func (s *stage) addLoop(edit func() error) {
	s.add("ci check, unchanged", nil, s.running(s.line("ci check")))
	s.add("ci check, one edit", edit, s.running(s.line("ci check")))
}

// hook takes the fields of the client's document that differ between events.
func (s *stage) hook(name, event, fields string) func() error {
	cwd, _ := json.Marshal(s.dir)
	c := s.line("ci hook " + name)
	c.stdin = fmt.Sprintf(`{"hook_event_name": %q, "session_id": "bench", "cwd": %s%s}`, event, cwd, fields)
	return s.running(c)
}

func shellCall(line string) string {
	return fmt.Sprintf(`, "tool_name": "Bash", "tool_input": {"command": %q}`, line)
}

func (s *stage) manyFiles(n int) error {
	g := newGenerator()
	paths := slices.Collect(g.paths(n))
	if err := errors.Join(g.write(s.dir, slices.Values(paths)), writeFiles(s.dir, "go.mod", "module bench\n")); err != nil {
		return err
	}
	edit, err := s.commitAndCheck(paths[n/2])
	if err != nil {
		return err
	}
	commit := func() error {
		_, err := s.git(s.dir, "commit", "-qam", "Edit").run()
		return err
	}
	editAndCommit := func() error { return errors.Join(edit(), commit()) }
	s.addLoop(edit)
	session, err := s.mcpOverStdio()
	if err != nil {
		return err
	}
	s.add("MCP run, one edit", edit, s.runTool(session))
	s.add("ci check, a new file", func() error { return writeFiles(s.dir, rand.Text(), "new") }, s.running(s.line("ci check")))
	s.addLines(edit, "ci explain-miss last", "ci watch --once", "ci exec -- true", "ci check --clean")
	s.addLines(editAndCommit, "ci check --ref HEAD")
	s.addLines(nil, "ci init --dry-run --force", "ci validate", "ci doctor", "cell verify", "cell gc")

	archive, restored := s.dir+".tar.zst", s.dir+"-restored"
	s.cleanUps = append(s.cleanUps, func() { removeAll(archive); removeAll(restored) }, s.line("ci watch --stop").cleanUp)
	s.add("cell backup", func() error { return os.RemoveAll(archive) }, s.running(s.cli(s.dir, "cell", "backup", archive)))
	s.add("cell restore", func() error { return os.RemoveAll(restored) }, s.running(s.cli(s.dir, "cell", "restore", archive, "--data", restored)))

	if _, err := s.git(s.dir, "remote", "add", "origin", "https://example.invalid/bench").run(); err != nil {
		return err
	}
	s.add("hook pretooluse, a push", editAndCommit, s.hook("pretooluse --full", "PreToolUse", shellCall("git push origin main")))
	prePush := s.line("ci hook pre-push origin https://example.invalid/bench")
	s.add("hook pre-push", func() error {
		err := editAndCommit()
		head, headErr := s.git(s.dir, "rev-parse", "HEAD").output()
		prePush.stdin = fmt.Sprintf("refs/heads/main %s refs/heads/main %040d\n", head, 0)
		return errors.Join(err, headErr)
	}, func() error { return s.running(prePush)() })
	s.add("hook session-start", s.running(s.line("ci watch --stop")), s.hook("session-start", "SessionStart", ""))
	s.add("hook stop", nil, s.hook("stop", "Stop", ""))
	s.add("cell start", s.running(s.line("cell stop")), func() error { return decode(s.line("cell start"), s.cell) })
	return nil
}

// tinyFiles reach a million within the page cache of a small machine.
func (s *stage) tinyFiles(n int) error {
	for i := range n {
		if err := writeFiles(s.dir, fmt.Sprintf("src/%d/%d/%d", i/10_000, i/100, i), fmt.Sprintln(i)); err != nil {
			return err
		}
	}
	edit := tree{s.dir, "src/0/0/0"}.edit
	s.addLoop(edit)
	s.addLines(edit, "ci watch --once")
	return nil
}

func (s *stage) wideFolder(n int) error {
	if err := newGenerator().write(s.dir, numbered("src/%d_%d.go", n)); err != nil {
		return err
	}
	edit, err := s.commitAndCheck("src/0_0.go")
	s.addLoop(edit)
	s.add("ci check, a new file", func() error { return writeFiles(s.dir, "src/"+rand.Text(), "new") }, s.running(s.line("ci check")))
	return err
}

func (s *stage) deepFolder(n int) error {
	g := newGenerator()
	for depth := range n {
		if err := g.write(s.dir, numbered(strings.Repeat("d/", depth)+"%d_%d.go", 20)); err != nil {
			return err
		}
	}
	edit, err := s.commitAndCheck(strings.Repeat("d/", n-1) + "0_0.go")
	s.addLoop(edit)
	s.addLines(edit, "ci check --clean")
	return err
}

func (s *stage) largeFile(n int) error {
	s.addLoop(tree{s.dir, "large"}.edit)
	return writeNoise(filepath.Join(s.dir, "large"), int64(n)<<20)
}

// taskGraph has tasks that each need an earlier one, and read a folder of their own and one file that all share.
func (s *stage) taskGraph(n int) error {
	manifest, names := "tasks:\n  t0: {run: \"true\", inputs: [shared]}\n", []string{"t0"}
	for i := 1; i < n-1; i++ {
		manifest += fmt.Sprintf("  t%d: {run: \"true\", inputs: [src/%[1]d, shared], needs: [t%d]}\n", i, i/2)
		names = append(names, fmt.Sprint("t", i))
	}
	manifest += fmt.Sprintf("  check: {needs: [%s]}\n", strings.Join(names, ", "))
	if err := errors.Join(newGenerator().write(s.dir, numbered("src/%d/%d.go", 100*n)), writeFiles(s.dir, ".ciresk/ci.yaml", manifest, "shared", "")); err != nil {
		return err
	}
	edit, err := s.commitAndCheck(fmt.Sprintf("src/%d/%d.go", n/2, n/2*100))
	s.addLoop(edit)
	s.add("ci check, an edit for every task", tree{s.dir, "shared"}.edit, s.running(s.line("ci check")))
	s.addLines(nil, "ci validate", "ci summary last --detailed", "ci logs last --all", "ci explain-miss last", "ci tests last")
	return err
}

func (s *stage) targetGraph(n int) error {
	if err := writePackages(s.dir, n+1); err != nil {
		return err
	}
	edit, err := s.commitAndCheck(fmt.Sprintf("p%d/0.go", n))
	s.addLoop(edit)
	s.add("ci check, an edit for every target", tree{s.dir, "p0/0.go"}.edit, s.running(s.line("ci check")))
	return err
}

func (s *stage) changedFiles(n int) error {
	if err := newGenerator().write(s.dir, numbered("src/%d/%d.go", n)); err != nil {
		return err
	}
	_, err := s.commitAndCheck("")
	rewrite := s.running(s.cli(s.dir, "ci", "exec", "--", "sh", "-c", "for d in src/*; do date +%N | tee -a $d/* >/dev/null; done"))
	s.add("ci exec, which changes them", nil, rewrite)
	s.addLines(nil, "ci apply last --dry-run")
	s.addLines(rewrite, "ci apply last")
	s.add("ci check, all changed", func() error { return errors.Join(rewrite(), s.running(s.line("ci apply last"))()) }, s.running(s.line("ci check")))
	return err
}

func (s *stage) outputFiles(n int) error {
	manifest := fmt.Sprintf("tasks:\n  make:\n    run: mkdir out; seq -f \"$RANDOM$RANDOM %%.0f\" %d | split -l 1 -a 5 - out/\n    outputs: [out]\n  check: {run: test -d out, needs: [make]}\n", n)
	if err := writeFiles(s.dir, ".ciresk/ci.yaml", manifest, "source", ""); err != nil {
		return err
	}
	edit, err := s.commitAndCheck("source")
	s.addLoop(edit)
	s.addLines(nil, "ci artifacts last")
	into := s.dir + "-download"
	s.cleanUps = append(s.cleanUps, func() { removeAll(into) })
	s.add("ci artifacts last --download", nil, s.running(s.cli(s.dir, "ci", "artifacts", "last", "--download", into)))
	return err
}

func (s *stage) longLog(n int) error {
	if err := writeFiles(s.dir, ".ciresk/ci.yaml", fmt.Sprintf("tasks:\n  check:\n    run: %q\n", "date +%N; "+printLog(int64(n)*1e6))); err != nil {
		return err
	}
	s.addLines(nil, "ci check --no-cache", "ci summary last", "ci logs last --all", "ci logs last --all --grep error")
	follow := s.command(s.dir, "sh", "-c", `exec "$0" ci logs last --follow >/dev/null`, s.ciresk).with("CIRESK_HOME=" + s.home)
	s.add("ci logs last --follow", nil, s.running(follow))
	return nil
}

func (s *stage) manyAgents(n int) error {
	trees := make([]tree, n)
	for i := range trees {
		trees[i] = tree{filepath.Join(s.dir, fmt.Sprint(i), "project"), "src/0/0.go"}
		if err := errors.Join(newGenerator().write(trees[i].dir, numbered("src/%d/%d.go", 500)), writeFiles(trees[i].dir, ".ciresk/ci.yaml", trueManifest)); err != nil {
			return err
		}
	}
	s.add("ci check, one edit each", nil, func() error {
		var g errgroup.Group
		for _, t := range trees {
			g.Go(func() error {
				err := t.edit()
				if err == nil {
					_, err = s.cli(t.dir, "ci", "check").run()
				}
				return err
			})
		}
		return g.Wait()
	})
	return nil
}

func (s *stage) keysAndSecrets(n int) error {
	var key api.NewKey
	create := func() error { return decode(s.line("key create --name "+rand.Text()), &key) }
	set := func(name string) func() error {
		c := s.line("secret set " + name)
		c.stdin = rand.Text()
		return s.running(c)
	}
	for i := range n {
		if err := errors.Join(create(), set(fmt.Sprint("S", i))()); err != nil {
			return err
		}
	}
	s.add("key create", nil, create)
	s.add("key revoke", create, func() error { return s.running(s.line("key revoke " + key.ID))() })
	s.add("secret set", nil, set("NEW"))
	s.add("secret delete", set("NEW"), s.running(s.line("secret delete NEW")))
	s.addLines(nil, "key list", "secret list", "ci check")
	get := s.line("get")
	get.stdin = fmt.Sprintf(`{"uri": "grpc://%s"}`, s.GRPC)
	s.add("get", nil, s.running(get))
	return nil
}

func (s *stage) longHookInput(n int) error {
	call := shellCall(strings.Repeat("ls -l src && ", n-1) + "git status")
	s.add("hook pretooluse", nil, s.hook("pretooluse", "PreToolUse", call))
	s.add("hook pretooluse --full", nil, s.hook("pretooluse --full", "PreToolUse", call))
	s.add("hook guard", nil, s.hook("guard", "PreToolUse", call))
	corpus := newGenerator().corpus[:256*n]
	s.add("hook guard, 256 bytes of result for each", nil, s.hook("guard", "PostToolUse", shellCall("ls")+fmt.Sprintf(`, "tool_response": {"stdout": %q}`, corpus)))
	return nil
}
