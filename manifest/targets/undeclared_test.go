package targets

import "testing"

func TestGoDataThatOtherPackagesUse(t *testing.T) {
	tree := treeOf(`
		go.mod: module m
		main.go: package main
		main_test.go: package main
		untested/a.go: package untested
		fixtures/a.go: package fixtures|var dir = filepath.Join(here(), "testdata")
		fixtures/a_test.go: package fixtures
		user/a_test.go: package user|import "m/fixtures"
		db/db.go: package db|import _ "embed"|//go:embed migrations|var s string
		store/a_test.go: package store|var source = "file://../db/migrations"`)
	checkAffected(t, tree, "", "{discover: go}", map[string]string{
		"testdata/a":          "all: no target owns",
		"untested/testdata/a": "all: no target owns",
		"fixtures/testdata/a": "./fixtures ./user/...",
		"db/migrations/1.sql": "./db ./store/...",
	})
}

func TestACrateThatRunsTheProgramOfAnotherGoesWithIt(t *testing.T) {
	tree := treeOf(`
		Cargo.toml: [workspace]|members = ["*"]
		cli/Cargo.toml: [package]|name = "cli"
		cli/src/main.rs:
		cli/tests/own.rs: Command::cargo_bin("cli")
		client/Cargo.toml: [package]|name = "client"
		client/src/bin/ask.rs:
		client/tests/run.rs: current_exe().join("server")
		daemon/Cargo.toml: [package]|name = "daemon"|[[bin]]|name = "server"
		e2e/Cargo.toml: [package]|name = "e2e"|[dev-dependencies]|util = {path = "../util"}
		e2e/tests/run.rs: Command::cargo_bin(NAME)
		util/Cargo.toml: [package]|name = "util"
		lib/Cargo.toml: [package]|name = "lib"`)
	const programs = "cli client daemon e2e"
	checkAffected(t, tree, "", "{discover: cargo}", map[string]string{
		"cli/src/main.rs": programs, "e2e/tests/run.rs": programs, "util/src/lib.rs": programs + " util", "lib/src/lib.rs": "lib",
	})
	delete(tree, "e2e/tests/run.rs")
	checkAffected(t, tree, "", "{discover: cargo}", map[string]string{
		"cli/src/main.rs": "cli", "daemon/src/main.rs": "client daemon", "client/tests/run.rs": "client daemon",
	})
}

func TestNpmPackagesLinkedByACommandOrASharedScript(t *testing.T) {
	tree := treeOf(`
		package.json: {"workspaces": ["p/*"]}
		test/setup.js: require("db")
		test/nested.ts: import "./setup"
		preset.js: module.exports = require("jest")
		p/db/package.json: {"name": "db"}
		p/server/package.json: {"name": "server"}
		p/client/package.json: {"name": "client", "scripts": {"test": "tsc -p ../server --noEmit"}}
		p/api/package.json: {"name": "api"}
		p/api/a.js: require("../../test/setup")
		p/web/package.json: {"name": "web"}
		p/web/a.ts: import "../../test/nested.js"
		p/plain/package.json: {"name": "plain"}
		p/plain/jest.config.js: require("../../preset.js")`)
	checkAffected(t, tree, "", "{discover: npm}", map[string]string{
		"p/db/a.js": "api db web", "p/server/a.js": "api client server web",
	})
}
