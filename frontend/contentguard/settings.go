package contentguard

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/ciresk/ciresk/frontend/client"
)

// File is the name of the settings in the user's local state.
const File = "guard.yaml"

const settingsVersion = 1

type settings struct {
	Version       int               `yaml:"version"`
	Secrets       bool              `yaml:"secrets"`
	InvisibleText bool              `yaml:"invisible_text"`
	PersonalData  []string          `yaml:"personal_data"`
	Canaries      []string          `yaml:"canaries"`
	Patterns      []patternSettings `yaml:"patterns"`
	Allow         []string          `yaml:"allow"`
	AllowedTools  []string          `yaml:"allowed_tools"`
	Classifier    *classifier       `yaml:"classifier"`
}

type patternSettings struct {
	Name  string `yaml:"name"`
	Regex string `yaml:"regex"`
}

// Load reads the settings at file. Without that file, the defaults apply.
func Load(file string, getenv func(string) string) (*Guard, error) {
	s := settings{Secrets: true, InvisibleText: true}
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return s.guard(getenv)
	}
	if err != nil {
		return nil, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	err = decoder.Decode(&s)
	if s.Version > settingsVersion {
		return nil, fmt.Errorf("%s is of version %d, and this ciresk reads version %d; upgrade ciresk", file, s.Version, settingsVersion)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: %s", file, explainYAML(err))
	}
	g, err := s.guard(getenv)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return g, nil
}

// explainYAML drops Go's type names, and the quoted values, which may be canaries.
func explainYAML(err error) string {
	text := strings.Join(strings.Fields(strings.TrimPrefix(strings.TrimPrefix(err.Error(), "yaml: "), "unmarshal errors:")), " ")
	text = regexp.MustCompile(`field (\S+) not found in type \S+`).ReplaceAllString(text, `unknown key "$1"`)
	return regexp.MustCompile("cannot unmarshal \\S+( `[^`]*`)? into \\S+").ReplaceAllString(text, "the value is of the wrong kind") +
		"; the keys are listed in docs/content-guard.md"
}

func (s settings) guard(getenv func(string) string) (*Guard, error) {
	g := &Guard{secrets: s.Secrets, invisible: s.InvisibleText, canaries: s.Canaries, allowedTools: s.AllowedTools, classifier: s.Classifier}
	if slices.Contains(s.Canaries, "") {
		return nil, errors.New("canaries: an empty one would match every text; remove it")
	}
	for _, name := range s.PersonalData {
		rules := personalRules()
		at := slices.IndexFunc(rules, func(r rule) bool { return r.name == name })
		if at < 0 {
			return nil, fmt.Errorf("personal_data: unknown kind %q; use email, card, iban, ssn or phone", name)
		}
		g.personal = append(g.personal, rules[at])
	}
	for i, p := range s.Patterns {
		pattern, err := regexp.Compile(p.Regex)
		if err != nil || p.Name == "" || p.Regex == "" {
			return nil, fmt.Errorf("patterns: entry %d needs a name, and a regex in RE2 syntax", i+1)
		}
		g.patterns = append(g.patterns, namedPattern{p.Name, pattern})
	}
	for i, text := range s.Allow {
		pattern, err := regexp.Compile(text)
		if err != nil || text == "" {
			return nil, fmt.Errorf("allow: entry %d is not a regular expression in RE2 syntax", i+1)
		}
		g.allow = append(g.allow, pattern)
	}
	for _, glob := range s.AllowedTools {
		if _, err := path.Match(glob, ""); err != nil {
			return nil, fmt.Errorf("allowed_tools: %q is not a name or a glob", glob)
		}
	}
	if s.Classifier != nil {
		if err := s.Classifier.complete(getenv); err != nil {
			return nil, fmt.Errorf("classifier: %w", err)
		}
	}
	return g, nil
}

func (c *classifier) complete(getenv func(string) string) error {
	if _, err := client.CheckURL(c.URL, false); err != nil {
		return errors.New("url must be an https address, or http on loopback, without credentials in it")
	}
	if c.Threshold == nil {
		c.Threshold = new(0.5)
	}
	if !(*c.Threshold > 0 && *c.Threshold <= 1) {
		return errors.New("threshold must be above 0 and at most 1")
	}
	if c.Timeout == 0 {
		c.Timeout = defaultTimeout
	}
	if c.Timeout < time.Millisecond || c.Timeout > maxTimeout {
		return fmt.Errorf("timeout must be a duration of at most %s, such as 5s", maxTimeout)
	}
	if c.token = getenv(c.TokenEnv); c.TokenEnv != "" && c.token == "" {
		return fmt.Errorf("token_env names %s, which is not set; set it before starting the agent", c.TokenEnv)
	}
	return nil
}
