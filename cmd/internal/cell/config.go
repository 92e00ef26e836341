package cell

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/jobs"
	"github.com/ciresk/ciresk/frontend/policy"
	"github.com/ciresk/ciresk/frontend/session"
	"github.com/ciresk/ciresk/manifest"
)

const (
	configName    = "cell.yaml"
	configVersion = 1
)

// config is the cell's one settings file. docs/cell.md describes every key.
type config struct {
	Version int    `yaml:"version"`
	HTTP    string `yaml:"http"`
	GRPC    string `yaml:"grpc"`
	URL     string `yaml:"url"`
	TLS     struct {
		Cert string `yaml:"cert"`
		Key  string `yaml:"key"`
	} `yaml:"tls"`
	AllowCleartext    bool       `yaml:"allow_cleartext"`
	RequestsPerSecond int        `yaml:"requests_per_second"`
	LogLevel          slog.Level `yaml:"log_level"`

	OIDC *session.Provider `yaml:"oidc"`

	Storage struct {
		MaxSize size `yaml:"max_size"`
	} `yaml:"storage"`
	Worker    workerConfig   `yaml:"worker"`
	Upstream  upstreamConfig `yaml:"upstream"`
	Retention jobs.Retention `yaml:"retention"`
	Audits    jobs.Audits    `yaml:"audits"`

	Defaults policy.Org            `yaml:"defaults"`
	Orgs     map[string]policy.Org `yaml:"orgs"`

	// file is the absolute path of these settings.
	file string
}

type workerConfig struct {
	Enabled bool              `yaml:"enabled"`
	Slots   int               `yaml:"slots"`
	Labels  map[string]string `yaml:"labels"`
	// AllowUnisolated defaults to true on a person's own cell.
	AllowUnisolated  *bool `yaml:"allow_unisolated"`
	MaxMemory        size  `yaml:"max_memory"`
	MaxWorkspaces    int   `yaml:"max_workspaces"`
	MaxWorkspaceSize size  `yaml:"max_workspace_size"`
}

// A size is bytes, written as the manifest writes memory.
type size int64

func (s *size) UnmarshalYAML(node *yaml.Node) error {
	n, ok := manifest.ParseSize(node.Value)
	if !ok {
		return fmt.Errorf("line %d: %q is not a size; write one like 50GiB", node.Line, node.Value)
	}
	*s = size(n)
	return nil
}

// loadConfig reads the file at path or, without one, that of the data directory if it has any.
func loadConfig(path, data string) (*config, error) {
	named := path != ""
	if !named {
		path = filepath.Join(data, configName)
	}
	text, err := os.ReadFile(path)
	if err != nil && (named || !errors.Is(err, fs.ErrNotExist)) {
		return nil, api.Errorf(api.CodeUsage, "read the cell's settings: %v", err)
	}
	c := &config{Version: configVersion, Worker: workerConfig{Enabled: true}, Retention: jobs.DefaultRetention, Audits: jobs.DefaultAudits}
	if home.Detached() {
		// No one rotates the log of a cell that started by itself.
		c.LogLevel = slog.LevelWarn
	}
	if c.file, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if err = c.decode(text); err == nil {
		err = c.check()
	}
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "%s: %v", path, err)
	}
	return c, nil
}

func (c *config) decode(text []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(c); err != nil && !errors.Is(err, io.EOF) {
		return explainYAML(err)
	}
	// An organization's settings stand on top of the defaults, key by key.
	var raw struct {
		Orgs map[string]yaml.Node `yaml:"orgs"`
	}
	if err := yaml.Unmarshal(text, &raw); err != nil {
		return err
	}
	for name, node := range raw.Orgs {
		org := c.Defaults
		if err := node.Decode(&org); err != nil {
			return err
		}
		c.Orgs[name] = org
	}
	return nil
}

// explainYAML replaces the decoder's talk of Go types with the nearest known key.
func explainYAML(err error) error {
	wrong, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		return err
	}
	m := regexp.MustCompile(`^(line \d+): field (.*) not found in type (.*)$`).FindStringSubmatch(wrong.Errors[0])
	if m == nil {
		return fmt.Errorf("%s; docs/cell.md gives each key's form", wrong.Errors[0])
	}
	return fmt.Errorf("%s: unknown key %q; %s", m[1], m[2], manifest.Suggest(m[2], keysOf(reflect.TypeFor[config](), m[3])))
}

// keysOf returns the YAML keys of the struct type called name, at or below t.
func keysOf(t reflect.Type, name string) []string {
	switch t.Kind() {
	case reflect.Map, reflect.Pointer, reflect.Slice:
		return keysOf(t.Elem(), name)
	case reflect.Struct:
	default:
		return nil
	}
	var keys []string
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if t.String() == name && key != "" {
			keys = append(keys, key)
		} else if below := keysOf(field.Type, name); field.IsExported() && below != nil {
			return below
		}
	}
	return keys
}

func (c *config) check() error {
	public, err := url.Parse(c.URL)
	switch {
	case c.Version != configVersion:
		return fmt.Errorf("version %d is not one that this ciresk reads; write version: %d, or upgrade ciresk", c.Version, configVersion)
	case c.URL != "" && (err != nil || public.Host == "" || strings.Trim(public.Path, "/") != "" || public.Scheme != "https" && public.Scheme != "http"):
		return fmt.Errorf("url: %q is not a scheme and a host; write one like https://ci.example.com", c.URL)
	case (c.TLS.Cert == "") != (c.TLS.Key == ""):
		return errors.New("tls: give both cert and key")
	case !(c.Audits.Rate >= 0 && c.Audits.Rate <= 1) || c.Audits.Idle < 0:
		return errors.New("audits: the rate must be from 0 to 1, and idle a time such as 5m")
	case c.Retention.MaxAge <= 0 || c.Retention.MaxJobs <= 0:
		return errors.New("retention: max_age and max_jobs must be above 0")
	case min(c.Worker.Slots, c.Worker.MaxWorkspaces, c.RequestsPerSecond) < 0:
		return errors.New("worker.slots, worker.max_workspaces and requests_per_second cannot be negative")
	}
	c.URL = strings.TrimSuffix(c.URL, "/")
	if c.OIDC != nil {
		c.OIDC.ClientSecretFile = c.path(c.OIDC.ClientSecretFile)
		if err := c.OIDC.Check(); err != nil {
			return err
		}
	}
	if err := c.Defaults.Check(); err != nil {
		return fmt.Errorf("defaults: %w", err)
	}
	for name, org := range c.Orgs {
		if err := errors.Join(auth.CheckOrg(name), org.Check()); err != nil {
			return fmt.Errorf("orgs.%s: %w", name, err)
		}
	}
	return nil
}

func (c *config) policy(org string) policy.Org {
	if own, ok := c.Orgs[org]; ok {
		return own
	}
	return c.Defaults
}

// path resolves a file that the settings name.
func (c *config) path(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(c.file), name)
}
