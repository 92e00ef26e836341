package manifest

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"gopkg.in/yaml.v3"
)

var update = flag.Bool("update", false, "rewrite ci.schema.json")

func TestTheCommittedSchemaIsCurrent(t *testing.T) {
	want, err := Schema()
	if err == nil && *update {
		err = os.WriteFile("ci.schema.json", want, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("ci.schema.json"); err != nil || string(got) != string(want) {
		t.Fatalf("ci.schema.json is out of date (%v); run: go test ./manifest -update", err)
	}
}

func schemaAccepts(t *testing.T, text string) error {
	t.Helper()
	data, _ := Schema()
	var s jsonschema.Schema
	if err := json.Unmarshal(data, &s); err != nil {
		t.Fatal(err)
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	var value any
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return resolved.Validate(value)
}

func TestTheSchemaAgreesWithTheParser(t *testing.T) {
	task := func(keys string) string { return "tasks: {a: {run: x, " + keys + "}}" }
	for _, text := range []string{
		everyKey, "version: 2\n" + task(""), "version: 1", "other: 1\n" + task(""), "x-other: 1\n" + task(""),
		"tasks: {a: {}}", "tasks: {a: x}", "tasks: {a: {run: [x]}}", task("input: a"), task("inputs: a"), task("inputs: {a: b}"),
		task("cache: maybe"), task("cache: off"), task("shards: 0"), task("shards: 256"), task("shards: 257"), task("shards: 1.5"),
		task("retries: 0"), task("retries: 11"), task("timeout: 30"), task("timeout: 1h 30m"), task("timeout: soon"),
		task("cpu: 0"), task("cpu: '2'"), task("memory: 512"), task("memory: 2 GB"), task("memory: 2 cows"),
		task("network: off"), task("network: []"), task("env: [a]"), task("env: {A: [b]}"), task("env: {A: 1}"),
		"targets: {discover: maven}\n" + task(""), "targets: {discovr: go}\n" + task(""), "targets: {api: {paths: a}}\n" + task(""),
		"targets: {declare: {api: {deps: []}}}\n" + task(""), "guard: {deny: [{command: x}]}\n" + task(""), "guard: {allow: []}\n" + task(""),
	} {
		_, parseErr := Parse("ci.yaml", []byte(text))
		if schemaErr := schemaAccepts(t, text); (parseErr == nil) != (schemaErr == nil) {
			t.Errorf("%s\nparser: %v\nschema: %v", text, parseErr, schemaErr)
		}
	}
}

func TestTheManualHasEveryKeyAndItsExamplesParse(t *testing.T) {
	page, err := os.ReadFile("../docs/manifest.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range slices.Concat(keyNames(manifestKeys), keyNames(settingsKeys), keyNames(taskKeys),
		keyNames(targetsKeys), keyNames(targetKeys), keyNames(guardKeys), keyNames(ruleKeys)) {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("docs/manifest.md does not describe %s", name)
		}
	}
	reports, err := os.ReadFile("../docs/reports.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := strings.Split(string(page)+string(reports), "```yaml\n")[1:]
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, example := range examples {
		example, _, _ = strings.Cut(example, "```")
		if m, err := mustParse(t, example), schemaAccepts(t, example); err != nil || len(m.Warnings) > 0 {
			t.Errorf("%s\nschema: %v\nwarnings: %v", example, err, m.Warnings)
		}
	}
}
