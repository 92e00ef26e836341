package manifest

import "encoding/json"

// A schema is the part of JSON Schema, draft 7, that the manifest needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *float64           `json:"minimum,omitempty"`
	Maximum     *float64           `json:"maximum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Patterns    map[string]*schema `json:"patternProperties,omitempty"`
	// Others is false or a *schema.
	Others      any                `json:"additionalProperties,omitempty"`
	Definitions map[string]*schema `json:"definitions,omitempty"`
}

// Schema returns the manifest's JSON Schema, for editors. It accepts whatever
// [Parse] accepts, but cannot see every fault, such as a cycle.
func Schema() ([]byte, error) {
	task := objectOf(taskKeys)
	addKeys(task, settingsKeys)
	task.AnyOf = []*schema{{Required: []string{"run"}}, {Required: []string{"needs"}}}
	target := objectOf(targetKeys)
	target.Required = []string{"paths"}
	rule := objectOf(ruleKeys)
	rule.Required = keyNames(ruleKeys)

	root := objectOf(manifestKeys)
	addKeys(root, settingsKeys)
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "Ciresk CI manifest ("+Path+")"
	root.Required = []string{"tasks"}
	root.Patterns = map[string]*schema{"^" + anchorPrefix: {Description: "Ignored: a place for YAML anchors."}}
	root.Definitions = map[string]*schema{"task": task, "target": target, "rule": rule}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

func objectOf[T any](keys []key[T]) *schema {
	object := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Others: false}
	addKeys(object, keys)
	return object
}

func addKeys[T any](object *schema, keys []key[T]) {
	for _, k := range keys {
		value := k.shape.schema()
		value.Description = k.doc
		object.Properties[k.name] = value
	}
}

func (s shape) schema() *schema {
	of := func(types ...string) *schema { return &schema{Type: types} }
	// Any scalar is text to the parser.
	text := of("string", "number", "boolean", "null")
	between := func(kind string, least, most float64) *schema {
		return &schema{Type: []string{kind, "string"}, Pattern: `^[0-9.]+$`, Minimum: &least, Maximum: &most}
	}
	named := func(definition string) *schema {
		return &schema{Type: []string{"object", "null"}, Others: &schema{Ref: "#/definitions/" + definition}}
	}
	switch s {
	case shapeText:
		return text
	case shapeTexts:
		return &schema{Type: append([]string{"array"}, text.Type...), Items: text}
	case shapeTable:
		return &schema{Type: []string{"object", "null"}, Others: text}
	case shapeBoolean:
		return &schema{Type: []string{"boolean", "string"}, Pattern: "^(true|false|yes|no|on|off)$"}
	case shapeVersion:
		return between("integer", 1, Version)
	case shapeShards:
		return between("integer", 1, MaxShards)
	case shapeRetries:
		return between("integer", 0, MaxRetries)
	case shapeCPU:
		return between("number", minCPU, maxCPU)
	case shapeTimeout:
		return &schema{Type: []string{"string"}, Pattern: `^([0-9.]+ ?(h|m|s|ms) ?)+$`}
	case shapeMemory:
		return &schema{Type: []string{"string", "integer"}, Pattern: `^[0-9.]+ ?([KMGTkmgt]i?)?[Bb]?$`, Minimum: new(float64(minMemory))}
	case shapeNetwork:
		modes := []string{string(NetworkNone), string(NetworkPublic)}
		return &schema{AnyOf: []*schema{{Enum: modes}, {Type: []string{"array"}, Items: of("string")}}}
	case shapeEcosystem:
		return &schema{Enum: []string{string(Go), string(Cargo), string(NPM)}}
	case shapeTasks:
		return named("task")
	case shapeDeclared:
		return named("target")
	case shapeTargets:
		targets := named("target")
		targets.Properties = objectOf(targetsKeys).Properties
		return targets
	case shapeGuard:
		guard := objectOf(guardKeys)
		guard.Type = append(guard.Type, "null")
		return guard
	case shapeRules:
		return &schema{Type: []string{"array", "null"}, Items: &schema{Ref: "#/definitions/rule"}}
	}
	panic("manifest: a shape has no schema")
}
