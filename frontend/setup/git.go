package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/worktree"
	"github.com/ciresk/ciresk/manifest"
)

const (
	gitHookPart = "pre-push hook"
	shebang     = "#!/bin/sh\n"
)

func (o Options) gitHook(ctx context.Context) (part, error) {
	out, err := worktree.Git(ctx, o.Dir, nil, "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir", "--git-path", "hooks/pre-push", "--show-prefix")
	answers := strings.Split(out, "\n")
	if err != nil || len(answers) != 4 {
		return part{}, api.Errorf(api.CodeUsage, "find the repository's hooks: %v; run this inside a git repository, with git 2.31 or later", err)
	}
	top, common, file, prefix := answers[0], answers[1], filepath.Clean(answers[2]), answers[3]
	command := manifest.ShellQuote(filepath.ToSlash(o.Program)) + ` ci hook pre-push "$@"`
	if prefix != "" {
		// The hook serves every branch and worktree, and not all need have the folder.
		command = fmt.Sprintf("(cd %s 2>/dev/null || exit 0; %s)", manifest.ShellQuote("./"+prefix), command)
	}
	return part{path: file, what: gitHookPart, edit: func(text string) (string, error) {
		byHand := "; call `ciresk ci hook pre-push` from it by hand, with git's standard input"
		info, err := os.Stat(file)
		switch {
		case o.Remove:
			without, err := hashBlock.remove(text)
			if without == shebang && without != text {
				without = ""
			}
			return without, err
		case !inside(file, top) && !inside(file, common):
			return "", errors.New("it lies outside this repository, and may serve others" + byHand)
		case text == "":
			text = shebang
		case !isShellScript(text):
			return "", errors.New("it is not a shell script" + byHand)
		}
		if err == nil && info.Mode()&0o100 == 0 && runtime.GOOS != "windows" {
			return "", errors.New("git skips it, since it is not executable; run chmod +x on it, or delete it")
		}
		// The block comes first, before the script can exit or use up the refs, which it gets back.
		return hashBlock.put(text, strings.Join([]string{
			`ciresk_refs=$(cat)`,
			`printf '%s\n' "$ciresk_refs" | ` + command + ` || exit 1`,
			`if [ -n "$ciresk_refs" ]; then exec <<CIRESK_REFS`,
			`$ciresk_refs`,
			`CIRESK_REFS`,
			`fi`,
		}, "\n"), strings.Index(text, "\n")+1)
	}}, nil
}

func isShellScript(text string) bool {
	first, _, hasMore := strings.Cut(text, "\n")
	return hasMore && strings.HasPrefix(first, "#!") && slices.ContainsFunc(strings.Fields(first[2:]), func(word string) bool {
		return slices.Contains([]string{"sh", "bash", "dash", "zsh", "ksh"}, path.Base(word))
	})
}
