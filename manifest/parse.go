package manifest

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"gopkg.in/yaml.v3"
)

// anchorPrefix starts a top-level key that only holds anchors.
const anchorPrefix = "x-"

// Parse reads and checks a manifest. Its error is an [*Error] that names file.
func Parse(file string, data []byte) (*Manifest, error) {
	if len(data) > MaxBytes {
		return nil, &Error{File: file, Line: 1, Column: 1,
			Message: fmt.Sprintf("the manifest is over %d KiB; move long commands into scripts", MaxBytes>>10)}
	}
	docs, err := documents(data)
	if err != nil {
		return nil, syntaxError(file, data, err)
	}
	if len(docs) == 0 {
		return nil, &Error{File: file, Line: 1, Column: 1, Message: "the manifest is empty; write one with: ciresk ci init --force"}
	}
	p := &parser{file: file, key: "the manifest"}
	if bytes.Contains(data, []byte("! ")) {
		p.bangLines = bytes.Split(WithoutBOM(data), []byte("\n"))
	}
	if len(docs) > 1 {
		p.fail(docs[1], "a second YAML document starts here; remove the --- above it")
	}
	m := p.manifest(docs[0])
	if p.err != nil {
		return nil, p.err
	}
	m.Warnings = p.warnings
	return m, nil
}

// WithoutBOM drops the byte order mark that some editors start a file with.
func WithoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

func (p *parser) manifest(n *yaml.Node) *Manifest {
	m := &Manifest{File: p.file}
	entries := p.entries(n, "tasks: {check: {run: make test}}")
	// The version goes first, since a newer one explains any unknown key, and
	// tasks go last, since they inherit from the rest.
	if version := findEntry(entries, "version"); version != nil {
		readKey(p, *version, manifestKeys, m)
	}
	for _, e := range entries {
		known := e.name == "tasks" || strings.HasPrefix(e.name, anchorPrefix) ||
			readKey(p, e, manifestKeys, m) || readKey(p, e, settingsKeys, &m.shared)
		if !known {
			p.unknownKey(e, append(keyNames(manifestKeys), keyNames(settingsKeys)...))
		}
	}
	if tasks := findEntry(entries, "tasks"); tasks != nil {
		readKey(p, *tasks, manifestKeys, m)
		n = tasks.key
	}
	if len(m.Tasks) == 0 {
		p.fail(n, "the manifest has no tasks; add one, as in tasks: {check: {run: make test}}")
	}
	return m
}

func findEntry(entries []entry, name string) *entry {
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.name == name }); i >= 0 {
		return &entries[i]
	}
	return nil
}

func (p *parser) tasks(n *yaml.Node, m *Manifest) {
	entries := p.entries(n, "{check: {run: make test}}")
	if len(entries) > MaxTasks {
		p.fail(entries[MaxTasks].key, "the manifest has %d tasks, and the limit is %d; use targets or shards for tasks that are alike", len(entries), MaxTasks)
	}
	m.byName = make(map[string]*Task, len(entries))
	runs := 0
	for _, e := range entries {
		if p.err != nil {
			return
		}
		t := p.task(e, m)
		m.Tasks = append(m.Tasks, t)
		m.byName[t.Name] = t
		if runs += t.Shards; runs > MaxRuns {
			p.fail(e.key, "the tasks have more than %d shards together; use fewer", MaxRuns)
		}
	}
	for _, need := range p.taskMentions {
		if p.err == nil && m.Task(need.name) == nil {
			p.fail(need.at, "%s needs %q, which is not a task; %s", need.from, need.name, Suggest(need.name, m.TaskNames()))
		}
	}
	if p.err != nil {
		return
	}
	if ring := m.cycle(); ring != nil {
		from, to := ring[len(ring)-2], ring[len(ring)-1]
		closing := slices.IndexFunc(p.taskMentions, func(need mention) bool { return need.from == from && need.name == to })
		p.fail(p.taskMentions[closing].at, "tasks need each other in a cycle: %s; remove one of these needs", strings.Join(ring, " -> "))
	}
}

func (p *parser) task(declared entry, m *Manifest) *Task {
	p.checkTaskName(declared)
	t := &Task{Name: declared.name, Cache: true, Shards: 1, Timeout: DefaultTimeout}
	p.key = "task " + t.Name
	entries := p.entries(declared.value, "{run: make test}")
	for _, e := range entries {
		if !readKey(p, e, taskKeys, t) && !readKey(p, e, settingsKeys, &t.Settings) {
			p.unknownKey(e, append(keyNames(taskKeys), keyNames(settingsKeys)...))
		}
	}
	if t.Run == "" {
		return p.group(declared, entries, t)
	}
	if onlyComments(t.Run) {
		p.fail(findEntry(entries, "run").value, "run holds only comments, so it would pass without checking anything; add a command")
	}
	t.Toolchains = p.inherit(declared.key, m.shared.Toolchains, t.Toolchains)
	t.Env = p.inherit(declared.key, m.shared.Env, t.Env)
	if t.Image == "" {
		t.Image = m.shared.Image
	}
	if t.Network == "" {
		t.Network = m.shared.Network
	}
	for _, secret := range t.Secrets {
		if _, clash := t.Env[secret]; clash {
			p.fail(findEntry(entries, "secrets").value, "%s is both a secret and a variable in env; keep one of the two", secret)
		}
	}
	p.placeTargets(entries, t, m.Targets.Discover)
	return t
}

func onlyComments(run string) bool {
	for line := range strings.Lines(run) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			return false
		}
	}
	return true
}

// group refuses settings on a task without a command, whose author would expect
// them to reach the tasks that it needs.
func (p *parser) group(declared entry, entries []entry, t *Task) *Task {
	if len(t.Needs) == 0 {
		p.fail(declared.key, "task %s does nothing; give it run or needs", t.Name)
	}
	for _, e := range entries {
		if e.name != "needs" && !e.merged {
			p.fail(e.key, "%s has no effect on %s, which has no run; set it on the tasks that it needs", e.name, t.Name)
		}
	}
	return &Task{Name: t.Name, Needs: t.Needs, Cache: true, Shards: 1, Timeout: DefaultTimeout}
}

func (p *parser) inherit(at *yaml.Node, shared, own map[string]string) map[string]string {
	for name, value := range shared {
		p.charge(at, nodeCost+len(name)+len(value))
	}
	if len(own) == 0 {
		return shared
	}
	merged := make(map[string]string, len(shared)+len(own))
	maps.Copy(merged, shared)
	maps.Copy(merged, own)
	return merged
}

func (p *parser) placeTargets(entries []entry, t *Task, ecosystem Ecosystem) {
	if p.err != nil {
		return
	}
	run, targetsArg, fullArg := findEntry(entries, "run"), findEntry(entries, "targets_arg"), findEntry(entries, "full_arg")
	if targetsArg == nil {
		if fullArg != nil && !fullArg.merged {
			p.warn(fullArg.key, "full_arg is not used without targets_arg; add that, or move the arguments into run")
		} else if len(cutAtMark(t.Run, targetsMark)) > 1 {
			p.warn(run.value, "%s stays as it is without targets_arg; add that key", targetsMark)
		}
		return
	}
	if len(cutAtMark(t.TargetsArg, targetMark)) == 1 {
		p.fail(targetsArg.value, `targets_arg must hold %s, as in "-p %[1]s"`, targetMark)
	}
	if t.aroundTargets = cutForTargets(t.Run); t.aroundTargets == nil {
		p.fail(run.value, "run does not end in a plain command that targets could be added to; write %s where they belong", targetsMark)
	}
	// Given no arguments, go and cargo check one package, which is not a full run.
	switch {
	case fullArg != nil:
	case ecosystem == Go && t.TargetsArg == targetMark:
		t.FullArg = "./..."
	case ecosystem == Cargo && (t.TargetsArg == "-p "+targetMark || t.TargetsArg == "--package "+targetMark):
		t.FullArg = "--workspace"
	default:
		p.warn(targetsArg.key, `a full run of %s adds no arguments; add full_arg, or full_arg: "" if the command then covers everything`, t.Name)
	}
}

func (p *parser) mentions(n *yaml.Node, from string, into *[]mention) []string {
	return p.set(n, func(item *yaml.Node) string {
		name := p.text(item)
		*into = append(*into, mention{from: from, name: name, at: item})
		return name
	})
}

func (p *parser) choosingGlobs(n *yaml.Node) []string {
	globs := p.list(n, p.choosingGlob)
	if len(globs) == 0 {
		p.fail(n, "%s is empty; list at least one glob", p.key)
	}
	return globs
}

// targets takes declarations under "declare", or directly.
func (p *parser) targets(n *yaml.Node, t *Targets) {
	for _, e := range p.entries(n, "{discover: go}") {
		if readKey(p, e, targetsKeys, t) {
			continue
		}
		if value := p.resolve(e.value); value.Kind == yaml.MappingNode && findEntry(p.entries(value, ""), "paths") != nil {
			p.target(e, t)
		} else {
			p.unknownKey(e, keyNames(targetsKeys))
		}
	}
	if t.Discover != "" && len(t.Declared) > 0 {
		p.fail(n, "targets are both discovered and declared; keep one of the two")
	}
	names := make(map[string]bool, len(t.Declared))
	for _, target := range t.Declared {
		if names[target.Name] {
			p.fail(n, "target %q is declared twice; keep one of the two", target.Name)
		}
		names[target.Name] = true
	}
	for _, dep := range p.targetMentions {
		if p.err == nil && !names[dep.name] {
			p.fail(dep.at, "%s depends on %q, which is not a target; %s", dep.from, dep.name, Suggest(dep.name, slices.Sorted(maps.Keys(names))))
		}
	}
}

func (p *parser) target(e entry, into *Targets) {
	if len(into.Declared) == MaxTargets {
		p.fail(e.key, "the manifest declares more than %d targets; use fewer, or discover them", MaxTargets)
	}
	if !ValidTargetName(e.name) {
		p.fail(e.key, "%q cannot name a target; use printable text that does not start with -", e.name)
	}
	t := Target{Name: e.name}
	p.key = "target " + t.Name
	readKeys(p, e.value, "{paths: [api/**], deps: [lib]}", targetKeys, &t)
	if len(t.Paths) == 0 {
		p.fail(e.key, "target %s owns no files; give it paths", t.Name)
	}
	into.Declared = append(into.Declared, t)
}

// ValidTargetName reports whether a command could take name as a target, and not as a flag.
func ValidTargetName(name string) bool {
	return name != "" && name[0] != '-' && !strings.ContainsFunc(name, unicode.IsControl)
}

func (p *parser) ecosystem(n *yaml.Node) Ecosystem {
	found := Ecosystem(p.text(n))
	if found != Go && found != Cargo && found != NPM {
		p.fail(n, "discover is %q; use go, cargo or npm (which covers pnpm, yarn and bun)", found)
	}
	return found
}

func (p *parser) denyRule(n *yaml.Node) DenyRule {
	const example = "{command: make test, use: ciresk ci test}"
	var rule DenyRule
	p.key = "a rule"
	readKeys(p, n, example, ruleKeys, &rule)
	if rule.Command == "" || rule.Use == "" {
		p.fail(n, "a rule needs both command and use, as in %s", example)
	}
	return rule
}
