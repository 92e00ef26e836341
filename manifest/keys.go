package manifest

import (
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// A key is one key of a mapping that is read into a T. The tables in this file
// drive both the parser and [Schema].
type key[T any] struct {
	name  string
	shape shape
	doc   string
	read  func(p *parser, n *yaml.Node, into *T)
}

// A shape is the form of a key's value, for the schema.
type shape int

const (
	shapeText shape = iota
	shapeTexts
	shapeTable
	shapeBoolean
	shapeVersion
	shapeShards
	shapeRetries
	shapeTimeout
	shapeCPU
	shapeMemory
	shapeNetwork
	shapeEcosystem
	shapeTasks
	shapeTargets
	shapeDeclared
	shapeGuard
	shapeRules
)

var manifestKeys = []key[Manifest]{
	{"version", shapeVersion, "The version of the manifest's format.",
		func(p *parser, n *yaml.Node, _ *Manifest) { p.version(n) }},
	{"tasks", shapeTasks, "The tasks, by name. `ciresk ci check` runs the one named check.",
		(*parser).tasks},
	{"targets", shapeTargets, "The parts of the project that a run can be narrowed to.",
		func(p *parser, n *yaml.Node, m *Manifest) { p.targets(n, &m.Targets) }},
	{"guard", shapeGuard, "Rules for the command guard of the agent hooks.",
		func(p *parser, n *yaml.Node, m *Manifest) { readKeys(p, n, "{deny: [...]}", guardKeys, &m.Guard) }},
}

var settingsKeys = []key[Settings]{
	{"toolchains", shapeTable, "Pinned tools, by name and version. Without them, the worker's own tools are used.",
		func(p *parser, n *yaml.Node, s *Settings) { s.Toolchains = p.toolchains(n) }},
	{"image", shapeText, "An OCI image to use as the root file system.",
		func(p *parser, n *yaml.Node, s *Settings) { s.Image = p.image(n) }},
	{"env", shapeTable, "Environment variables. Values are taken as typed, and not expanded.",
		func(p *parser, n *yaml.Node, s *Settings) { s.Env = p.env(n) }},
	{"network", shapeNetwork, "none, public, or a list of hosts. The cell's policy can only narrow it.",
		func(p *parser, n *yaml.Node, s *Settings) { s.Network = p.network(n) }},
}

var taskKeys = []key[Task]{
	{"run", shapeText, "Shell text. It stops at the first failing command, also inside a pipeline.",
		func(p *parser, n *yaml.Node, t *Task) { t.Run = p.filled(n) }},
	{"needs", shapeTexts, "Tasks that must pass first. Their outputs appear in this task's tree.",
		func(p *parser, n *yaml.Node, t *Task) { t.Needs = p.mentions(n, t.Name, &p.taskMentions) }},
	{"inputs", shapeTexts, "Globs of the files that the task sees. / starts at the repository's root, and ! excludes.",
		func(p *parser, n *yaml.Node, t *Task) { t.Inputs = p.choosingGlobs(n) }},
	{"outputs", shapeTexts, "Files and folders that are kept as artifacts, and restored on a cache hit.",
		func(p *parser, n *yaml.Node, t *Task) { t.Outputs = p.set(n, p.output) }},
	{"cache", shapeBoolean, "Whether a passing result may be recorded. The default is true.",
		func(p *parser, n *yaml.Node, t *Task) { t.Cache = p.boolean(n) }},
	{"targets_arg", shapeText, "Arguments repeated for each {target}, at {targets} in run or else at its end.",
		func(p *parser, n *yaml.Node, t *Task) { t.TargetsArg = strings.TrimSpace(p.filled(n)) }},
	{"full_arg", shapeText, "Arguments that stand in for the targets on a full run.",
		func(p *parser, n *yaml.Node, t *Task) { t.FullArg = strings.TrimSpace(p.text(n)) }},
	{"keep", shapeTexts, "Folders that stay warm between runs, such as target or packages/*/node_modules.",
		func(p *parser, n *yaml.Node, t *Task) { t.Keep = p.set(n, p.keptFolder) }},
	{"reports", shapeTexts, "Globs of the JUnit files that the command writes.",
		func(p *parser, n *yaml.Node, t *Task) { t.Reports = p.set(n, p.reportGlob) }},
	{"shards", shapeShards, "How many copies run, told apart by CIRESK_SHARD_INDEX and CIRESK_SHARD_COUNT.",
		func(p *parser, n *yaml.Node, t *Task) { t.Shards = p.integer(n, 1, MaxShards) }},
	{"retries", shapeRetries, "How often a failure is run again.",
		func(p *parser, n *yaml.Node, t *Task) { t.Retries = p.integer(n, 0, MaxRetries) }},
	{"secrets", shapeTexts, "Names of secrets that the cell holds. A task with secrets is not cached.",
		func(p *parser, n *yaml.Node, t *Task) { t.Secrets = p.set(n, p.variableName) }},
	{"timeout", shapeTimeout, "How long the command may run, such as 90s or 1h30m. The default is 30m.",
		func(p *parser, n *yaml.Node, t *Task) { t.Timeout = p.timeout(n) }},
	{"cpu", shapeCPU, "A cap on vCPUs.",
		func(p *parser, n *yaml.Node, t *Task) { t.CPU = p.cpu(n) }},
	{"memory", shapeMemory, "A cap on memory, such as 512MiB or 4GiB.",
		func(p *parser, n *yaml.Node, t *Task) { t.Memory = p.memory(n) }},
	{"platform", shapeTable, "Labels that the worker must have.",
		func(p *parser, n *yaml.Node, t *Task) { t.Platform = p.platform(n) }},
}

var targetsKeys = []key[Targets]{
	{"discover", shapeEcosystem, "Find targets in Go packages, a cargo workspace, or npm, pnpm, yarn or bun workspaces.",
		func(p *parser, n *yaml.Node, t *Targets) { t.Discover = p.ecosystem(n) }},
	{"declare", shapeDeclared, "Targets by name.",
		func(p *parser, n *yaml.Node, t *Targets) {
			for _, e := range p.entries(n, "{api: {paths: [api/**]}}") {
				p.target(e, t)
			}
		}},
}

var targetKeys = []key[Target]{
	{"paths", shapeTexts, "Globs of the files that the target owns.",
		func(p *parser, n *yaml.Node, t *Target) { t.Paths = p.choosingGlobs(n) }},
	{"deps", shapeTexts, "Targets whose changes affect this one.",
		func(p *parser, n *yaml.Node, t *Target) { t.Deps = p.mentions(n, t.Name, &p.targetMentions) }},
}

var guardKeys = []key[Guard]{
	{"deny", shapeRules, "Commands that an agent should leave to Ciresk.",
		func(p *parser, n *yaml.Node, g *Guard) {
			for _, item := range p.items(n) {
				g.Deny = append(g.Deny, p.denyRule(item))
			}
		}},
}

var ruleKeys = []key[DenyRule]{
	{"command", shapeText, "The words that a denied command starts with.",
		func(p *parser, n *yaml.Node, r *DenyRule) { r.Command = strings.TrimSpace(p.filled(n)) }},
	{"use", shapeText, "The command to use in its place.",
		func(p *parser, n *yaml.Node, r *DenyRule) { r.Use = strings.TrimSpace(p.filled(n)) }},
}

// readKey reads e into the T if it is one of keys.
func readKey[T any](p *parser, e entry, keys []key[T], into *T) bool {
	i := slices.IndexFunc(keys, func(k key[T]) bool { return k.name == e.name })
	if i >= 0 && p.err == nil {
		p.key = e.name
		keys[i].read(p, e.value, into)
	}
	return i >= 0
}

// readKeys reads a mapping that may hold only keys.
func readKeys[T any](p *parser, n *yaml.Node, example string, keys []key[T], into *T) {
	for _, e := range p.entries(n, example) {
		if !readKey(p, e, keys, into) {
			p.unknownKey(e, keyNames(keys))
		}
	}
}

func keyNames[T any](keys []key[T]) []string {
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.name
	}
	return names
}

func (p *parser) unknownKey(e entry, known []string) {
	if p.err != nil {
		return
	}
	meant := e.name
	if ours := ourWordFor(e.name); slices.Contains(known, ours) {
		meant = ours
	}
	fix := Suggest(meant, known)
	if name, _, glued := strings.Cut(e.name, ":"); glued && slices.Contains(known, name) {
		fix = "put a space after the colon"
	} else if slices.Contains(known, "tasks") && slices.Contains(keyNames(taskKeys), e.name) {
		fix = "move it into a task"
	}
	p.fail(e.key, "unknown key %q; %s", e.name, fix)
}

// ourWordFor translates the keys of other CI systems, which spelling would not find.
func ourWordFor(name string) string {
	switch name {
	case "command", "cmd", "cmds", "commands", "script", "steps":
		return "run"
	case "deps", "depends", "depends_on", "dependsOn", "dependencies", "requires":
		return "needs"
	case "jobs":
		return "tasks"
	case "artifacts":
		return "outputs"
	case "variables", "vars":
		return "env"
	case "container":
		return "image"
	}
	return ""
}
