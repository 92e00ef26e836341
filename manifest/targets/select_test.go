package targets

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ciresk/ciresk/manifest"
)

// treeOf makes files from "name: content" lines. "name -> target" is a link, and "|" a newline.
func treeOf(listing string) fstest.MapFS {
	tree := fstest.MapFS{}
	for line := range strings.Lines(strings.TrimSpace(listing)) {
		line = strings.TrimSpace(line)
		if name, target, isLink := strings.Cut(line, " -> "); isLink {
			tree[name] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(target)}
			continue
		}
		name, content, _ := strings.Cut(line, ":")
		tree[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(strings.TrimSpace(content), "|", "\n"))}
	}
	return tree
}

func manifestWith(t testing.TB, targets string) *manifest.Manifest {
	t.Helper()
	m, err := manifest.Parse("ci.yaml", []byte("targets: "+targets+"\ntasks: {check: {run: x, targets_arg: '{target}'}}"))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// checkAffected takes changed files, joined by commas, to the targets or to part of the reason for a full run.
func checkAffected(t *testing.T, tree fs.FS, dir, targets string, cases map[string]string) {
	t.Helper()
	m := manifestWith(t, targets)
	for changed, want := range cases {
		got, err := Select(tree, dir, m, Request{Kind: "check", Changed: strings.Split(changed, ",")}, nil)
		reason, full := strings.CutPrefix(want, "all: ")
		if err != nil || got.Full != full || full && !strings.Contains(got.Why, reason) || !full && strings.Join(got.Targets, " ") != want {
			t.Errorf("%s: got %+v, %v; want %s", changed, got, err, want)
		}
	}
}

const declaredTargets = `{declare: {lib: {paths: [lib, "!lib/docs"]}, api: {paths: [api/**, /proto], deps: [lib]},
  web: {paths: [web], deps: [api]}, old: {paths: [old]}, tool: {paths: [tool]}}}`

var declaredTree = treeOf("p/lib/a:\np/api/a:\np/web/a:\np/tool/a:\nproto/a:")

func TestDeclaredTargets(t *testing.T) {
	checkAffected(t, declaredTree, "p", declaredTargets, map[string]string{
		"p/lib/a":                 "api lib web",
		"p/web/a":                 "web",
		"proto/a":                 "api web",
		"p/web/deleted":           "web",
		"p/web/moved,p/tool/a":    "tool web",
		"p/old/a":                 "all: target old has no files left",
		"p/lib/docs/a":            "all: no target owns p/lib/docs/a",
		"p/web/a,README":          "all: no target owns README",
		"p/web/package-lock.json": "all: package-lock.json changed",
		"p/.ciresk/ci.yaml":       "all: ci.yaml changed",
		"../a":                    "all: ../a changed",
	})
}

func TestWhenEverythingRuns(t *testing.T) {
	m := manifestWith(t, declaredTargets)
	edit := []string{"p/web/a"}
	for want, req := range map[string]Request{
		"everything: a full run was asked for":                  {Kind: "check", Full: true, Changed: edit},
		"everything: test is narrowed only by --affected or -p": {Kind: "test", Changed: edit},
		"everything: no merge base":                             {Kind: "check", NoDiff: "no merge base", Changed: edit},
		"everything: nothing differs from the base":             {Kind: "test", Affected: true},
		"everything: more than 5000 files changed":              {Kind: "check", Changed: make([]string, MaxChanged+1)},
		"1 of 5 targets, affected by p/web/a":                   {Kind: "test", Affected: true, Changed: edit},
		"named with -p":                                         {Kind: "test", Named: []string{"lib"}, Changed: edit},
	} {
		got, err := Select(declaredTree, "p", m, req, nil)
		if err != nil || got.Why != want || got.Full != (len(got.Targets) == 0) || got.Full != strings.HasPrefix(want, "everything") {
			t.Errorf("got %+v, %v; want %s", got, err, want)
		}
	}
}

var goTreeFiles = treeOf(`
	go.mod: module example.com/m|replace example.com/fork => ./forked
	root.go: package m
	base/base.go: package base
	base/base_test.go: package base
	base/testdata/in.txt:
	base/testdata/bad/bad.go: not go
	mid/mid.go: package mid|import b "example.com/m/base"
	top/top.go: package top|import ("fmt"; "example.com/m/mid")
	top/README.md:
	probe/probe.go: package probe
	probe/probe_test.go: package probe_test|import "example.com/m/helper"
	user/user.go: package user|import "example.com/m/probe"
	helper/helper.go: package helper
	winlib/winlib.go: package winlib
	portable/p.go: package portable
	portable/p_windows.go: //go:build windows||package portable|import "example.com/m/winlib"
	tagged/t.go: //go:build integration||package tagged|import "example.com/m/winlib"
	site/site.go: package site|import _ "embed"|//go:embed all:static "my file.txt" *.tmpl|var s string
	site/site_test.go: package site|import _ "embed"|//go:embed golden|var g string
	server/server.go: package server|import "example.com/m/site"
	e2e/e2e_test.go: package e2e|var bin = filepath.Join("..", "server")
	shared/testdata/x:
	shared/shared.go: package shared
	shared/shared_test.go: package shared
	linked/linked.go: package linked
	linked/testdata/x -> ../../shared/testdata/x
	leaf/leaf.go: package leaf
	tools/smoke_test.go: package tools|var cmd = exec.Command("go", "run", "./gen")
	tools/gen/main.go: package main
	forked/go.mod: module example.com/original
	forked/f.go: package f|import "example.com/m/leaf"
	viafork/v.go: package viafork|import "example.com/fork"
`)

func TestGoPackages(t *testing.T) {
	checkAffected(t, goTreeFiles, "", "{discover: go}", map[string]string{
		"root.go":                  ".",
		"base/base.go":             "./base ./mid ./top",
		"base/deleted.go":          "./base ./mid ./top",
		"base/base_test.go":        "./base",
		"base/testdata/in.txt":     "./base",
		"base/testdata/bad/bad.go": "./base",
		"top/moved.go,mid/mid.go":  "./mid ./top",
		"helper/helper.go":         "./helper ./probe",
		"winlib/winlib.go":         "./portable ./tagged/... ./winlib",
		"tools/gen/main.go":        "./tools/... ./tools/gen",
		"e2e/e2e_test.go":          "./e2e/...",
		"tagged/t.go":              "all: only with certain tags",
		"site/static/css/.a.css":   "./e2e/... ./server ./site",
		"site/my file.txt":         "./e2e/... ./server ./site",
		"site/deleted.tmpl":        "./e2e/... ./server ./site",
		"site/golden/a":            "./site",
		"shared/testdata/x":        "./linked ./shared",
		"leaf/leaf.go":             "./leaf ./viafork",
		"forked/f.go":              "all: not a target",
		"gone/gone.go":             "all: no target owns gone/gone.go",
		"top/README.md":            "all: no target owns",
		".golangci.yml":            "all: no target owns",
		"vendor/a/a.go":            "all: no target owns",
		"go.mod":                   "all: go.mod changed",
		"go.sum":                   "all: go.sum changed",
	})
}

func TestGoWorkspace(t *testing.T) {
	tree := treeOf(`
		src/go.work: go 1.26|use (|./a|./b|)
		src/a/go.mod: module a
		src/a/a.go: package a
		src/b/go.mod: module b
		src/b/cmd/main.go: package main|import "a"
		src/b/gen/gen.go: package gen|import "b/generated"
		src/c/go.mod: module c
		src/c/c.go: package c|import "a"`)
	checkAffected(t, tree, "src", "{discover: go}", map[string]string{
		"src/a/a.go":        "./a ./b/cmd ./b/gen",
		"src/b/cmd/main.go": "./b/cmd ./b/gen",
		"src/c/c.go":        "all: not a target",
	})
	tree["src/a/half.go"] = &fstest.MapFile{Data: []byte(`package a; import "`)}
	checkAffected(t, tree, "src", "{discover: go}", map[string]string{"src/b/cmd/main.go": "all: src/a/half.go cannot be parsed"})
}

func TestCargoWorkspace(t *testing.T) {
	tree := treeOf(`
		Cargo.toml: ` + "\ufeff" + `[package]|name = "app"|[dependencies]|mid.workspace = true|[workspace]|members = ["crates/*", "./tools/gen/"]|exclude = ["outside"]|[workspace.dependencies]|mid = { path = "crates/mid" }|[patch.crates-io]|patched = { path = "crates/patched" }
		crates/base/Cargo.toml: [package]|name = "base"|version.workspace = true
		crates/mid/Cargo.toml: [package]|name = "mid"|[target.'cfg(windows)'.dependencies]|renamed = { package = "base", path = "../base" }|[dev-dependencies]|kit = { path = "../../implicit/kit" }|[build-dependencies.gen]|path = "../../tools/gen"|[dependencies]|serde = "1"
		implicit/kit/Cargo.toml: [package]|name = "kit"
		tools/gen/Cargo.toml: [package]|name = "gen"
		crates/data/Cargo.toml: [package]|name = "data"
		crates/reader/Cargo.toml: [package]|name = "reader"|[dependencies]|outside = { path = "../../outside" }
		crates/reader/src/deep/lib.rs: const A: &str = include_str!("../../../data/a.txt"); fn f() { for _ in 0..2 {} }
		crates/leaf/Cargo.toml: [package]|name = "leaf"
		crates/patched/Cargo.toml: [package]|name = "patched"
		outside/Cargo.toml: [package]|name = "outside"|[dependencies]|leaf = { path = "../crates/leaf" }`)
	checkAffected(t, tree, "", "{discover: cargo}", map[string]string{
		"src/main.rs":               "app",
		"crates/base/src/lib.rs":    "app base mid",
		"tools/gen/src/lib.rs":      "app gen mid",
		"implicit/kit/src/lib.rs":   "kit mid",
		"crates/data/a.txt":         "data reader",
		"crates/leaf/src/lib.rs":    "leaf reader",
		"crates/patched/src/lib.rs": "all: patches a crate",
		"outside/src/lib.rs":        "all: not a target",
		"crates/gone/src/lib.rs":    "all: no target owns",
		".cargo/config.toml":        "all: no target owns",
		"crates/base/Cargo.toml":    "all: Cargo.toml changed",
		"Cargo.lock":                "all: Cargo.lock changed",
	})
}

func TestNodeWorkspaces(t *testing.T) {
	const packages = `
		packages/base/package.json: {"name": "@s/base"}
		packages/mid/package.json: {"name": "mid", "devDependencies": {"@s/base": "workspace:*"}}
		packages/alias/package.json: {"name": "alias", "dependencies": {"b": "workspace:@s/base@*"}}
		packages/ui/package.json: {"name": "ui"}
		packages/ui/src/a.ts: import x from "../base"; export * from ".."
		packages/config/package.json: {"name": "config"}
		packages/skipped/package.json: {"name": "skipped"}
		apps/deep/hoisted/package.json: {"name": "hoisted"}
		apps/deep/hoisted/src/a.ts: import { a } from 'ui/button'
		apps/relative/package.json: {"name": "relative"}
		apps/relative/src/a.js: require("../../../packages/mid/src/a.js")
		apps/linked/package.json: {"name": "linked", "dependencies": {"u": "file:../../packages/ui"}}`
	const globs, uses = `["packages/*", "./apps/**", "!packages/skipped"]`, `"devDependencies": {"config": "*"}`
	for name, root := range map[string]string{
		"npm":  `package.json: {"workspaces": ` + globs + `, ` + uses + `}`,
		"yarn": `package.json: {"workspaces": {"packages": ` + globs + `}, ` + uses + `}`,
		"pnpm": `package.json: {` + uses + "}\npnpm-workspace.yaml: packages: " + globs,
	} {
		t.Run(name, func(t *testing.T) {
			checkAffected(t, treeOf(root+packages), "", "{discover: npm}", map[string]string{
				"packages/base/a.js":         "@s/base alias mid relative",
				"packages/ui/src/a.ts":       "hoisted linked ui",
				"apps/relative/README.md":    "relative",
				"packages/config/a.js":       "all: the workspace's root depends on it",
				"packages/skipped/a.js":      "all: no target owns",
				"packages/gone/a.js":         "all: no target owns",
				"tsconfig.json":              "all: no target owns",
				"packages/base/package.json": "all: package.json changed",
				"pnpm-lock.yaml":             "all: pnpm-lock.yaml changed",
			})
		})
	}
	checkAffected(t, treeOf(`package.json: {}`), "", "{discover: npm}", map[string]string{"a.js": "all: no npm packages"})
}

func TestNamedTargets(t *testing.T) {
	m := manifestWith(t, "{discover: go}")
	for typed, want := range map[string]string{
		"./base":                "[./base]",
		"mid/ base base":        "[./base ./mid]",
		"example.com/m/top":     "[./top]",
		"./site/...":            "[./site]",
		"./bsae":                `no target "./bsae"; did you mean "./base"?`,
		"-race":                 `no target "-race"; use printable text that does not start with -`,
		"example.com/m/nothing": `no target "example.com/m/nothing"; use one of: ., ./base,`,
	} {
		selection, err := Select(goTreeFiles, "", m, Request{Kind: "test", Named: strings.Fields(typed)}, nil)
		got := fmt.Sprint(selection.Targets)
		if unknown, ok := errors.AsType[*UnknownTargetError](err); ok {
			got = unknown.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("-p %s: got %s, %v; want %s", typed, got, err, want)
		}
	}
}

func TestGoTestsThatRunProgramsAreAlwaysAffected(t *testing.T) {
	tree := treeOf(`
		go.mod: module m
		cmd/tool/main.go: package main|import "os/exec"
		e2e/e_test.go: package e2e|import "os/exec"
		layers/l_test.go: package layers|import "go/parser"
		kit/kit.go: package kit|import "os/exec"|var build = exec.Command("go", "build", "m/cmd/tool")
		viakit/v_test.go: package viakit|import "m/kit"
		pure/pure.go: package pure`)
	checkAffected(t, tree, "", "{discover: go}", map[string]string{
		"cmd/tool/main.go": "./cmd/tool ./e2e/... ./kit ./layers/... ./viakit/...",
		"pure/pure.go":     "./e2e/... ./kit ./layers/... ./pure ./viakit/...",
	})
}

func TestGoTestsThatMayHandAScriptToOtherCodeAreAlwaysAffected(t *testing.T) {
	tree := treeOf(`
		go.mod: module m
		cmd/main.go: package main
		run/run.go: package run|import "os/exec"
		above/above.go: package above|import "m/run"
		script/s_test.go: package script|import "m/above"|var script = "../scripts/build.sh"
		plain/p_test.go: package plain|import "m/above"
		reader/r_test.go: package reader|var data = "../scripts/build.sh"`)
	checkAffected(t, tree, "", "{discover: go}", map[string]string{"cmd/main.go": "./cmd ./script/..."})
}

func TestAPackageThatImportsThroughASharedAliasIsAlwaysAffected(t *testing.T) {
	tree := treeOf(`
		package.json: {"workspaces": ["p/*"]}
		tsconfig.base.json: {"compilerOptions": {"jsx": "react", "paths": {"@lib/*": ["p/a/*"]}}}
		p/a/package.json: {"name": "a"}
		p/b/package.json: {"name": "b"}
		p/b/index.ts: import "@lib/x"
		p/c/package.json: {"name": "c"}
		p/c/index.ts: import "react"`)
	checkAffected(t, tree, "", "{discover: npm}", map[string]string{"p/a/x.ts": "a b"})
}
