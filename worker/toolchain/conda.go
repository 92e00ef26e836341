package toolchain

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// condaPackage gives a toolchain's name on conda-forge.
func condaPackage(name string) string {
	switch name {
	case "node":
		return "nodejs"
	case "java":
		return "openjdk"
	case "cc":
		return "gcc"
	}
	return name
}

// provision installs a pin from conda-forge at prefix.
func (s *Set) provision(ctx context.Context, p pin, prefix string) (item, error) {
	finder := survey{stamps: stamps{}, path: filepath.SplitList(s.env["PATH"])}
	micromamba := cmp.Or(finder.lookPath("micromamba"), s.env["MAMBA_EXE"])
	if micromamba == "" {
		return item{}, unusable("toolchain %s is not on this worker, and neither is micromamba, which would fetch it; install one of them on the worker's PATH, or pin a version that it has%s", p, s.versionsOf(p.name))
	}
	pkg := condaPackage(p.name)
	// A manifest chooses the package, so none of its code may run out here:
	// no link scripts, and no byte-compiling with the interpreter that it brings.
	cmd := exec.CommandContext(ctx, micromamba, "create", "--yes", "--no-pyc", "--skip-run-link-scripts",
		"--root-prefix", filepath.Join(s.dir, "mamba"), "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", pkg+"="+p.version)
	cmd.Dir, cmd.Env, cmd.WaitDelay = s.dir, s.condaEnviron(), time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return item{}, provisionError(p, pkg, string(out), cmp.Or(ctx.Err(), err))
	}

	meta := filepath.Join(prefix, "conda-meta")
	entries, err := os.ReadDir(meta)
	if err != nil {
		return item{}, fmt.Errorf("install toolchain %s: %w", p, err)
	}
	var packages []string
	version := p.version
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".json") // NAME-VERSION-BUILD
		if !ok {
			continue
		}
		packages = append(packages, name)
		if rest, ok := strings.CutPrefix(name, pkg+"-"); ok && strings.Count(rest, "-") == 1 {
			version, _, _ = strings.Cut(rest, "-")
		}
	}
	it := item{Identity: version + " " + digest(packages...)}
	switch p.name {
	case "go":
		it.Env = []string{"CC=cc", "CXX=c++"} // Its built-in default is a compiler that only an activated environment has.
	case "java":
		it.Env = []string{"JAVA_HOME=" + filepath.Join(prefix, "lib", "jvm")}
	}
	// The records hold each package's URL, which may carry a mirror's token.
	return it, os.RemoveAll(meta)
}

// condaEnviron keeps what micromamba needs to find the operator's mirror.
func (s *Set) condaEnviron() []string {
	env := environ{}
	for name, value := range s.env {
		upper := strings.ToUpper(name)
		if name == "PATH" || name == "HOME" || name == "CONDARC" || name == "MAMBARC" || strings.HasSuffix(upper, "_PROXY") ||
			strings.HasSuffix(name, "_SSL_VERIFY") || strings.HasSuffix(name, "_CHANNEL_ALIAS") || slices.Contains(certificateVariables(), name) {
			env[name] = value
		}
	}
	env["CONDA_PKGS_DIRS"] = filepath.Join(s.dir, "mamba", "pkgs")
	env["MAMBA_REGISTER_ENVS"] = "false"
	return env.list()
}

func provisionError(p pin, pkg, output string, cause error) error {
	if strings.Contains(output, "does not exist") || strings.Contains(output, "nothing provides") {
		return unusable("toolchain %s: conda-forge has no %s %s for this worker; list its versions with: micromamba search -c conda-forge %s", p, pkg, p.version, pkg)
	}
	const tailLines = 8
	lines := strings.Split(strings.TrimSpace(output), "\n")
	var tail []string
	for _, line := range lines[max(0, len(lines)-tailLines):] {
		// The submitter reads this, and a mirror's address may carry a token.
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return strings.Contains(word, "://") })
		tail = append(tail, strings.Join(words, " "))
	}
	return fmt.Errorf("install toolchain %s with micromamba: %w\n%s", p, cause, strings.Join(tail, "\n"))
}

func (s *Set) versionsOf(name string) string {
	var versions []string
	for _, i := range s.snapshot().Installs {
		if i.Name == name {
			versions = append(versions, i.Version)
		}
	}
	if len(versions) == 0 {
		return ""
	}
	return " (" + strings.Join(versions, ", ") + ")"
}
