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
		e2e/Cargo.toml: [package]|name = "e2e"
		e2e/tests/run.rs: Command::cargo_bin("cli")
		lib/Cargo.toml: [package]|name = "lib"`)
	checkAffected(t, tree, "", "{discover: cargo}", map[string]string{
		"cli/src/main.rs": "cli e2e", "e2e/tests/run.rs": "cli e2e", "lib/src/lib.rs": "lib",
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
