package toolchain

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Settings reach a task only by name: whatever is not listed in this file,
// tokens above all, stays behind.

func goVariables() []string {
	return strings.Fields("GOPROXY GOSUMDB GONOPROXY GONOSUMDB GOPRIVATE GOINSECURE")
}

func mirrorVariables() []string {
	return strings.Fields(`NPM_CONFIG_REGISTRY npm_config_registry COREPACK_NPM_REGISTRY YARN_REGISTRY
		YARN_NPM_REGISTRY_SERVER BUN_CONFIG_REGISTRY PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST
		UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_NATIVE_TLS CARGO_REGISTRIES_CRATES_IO_PROTOCOL`)
}

func certificateVariables() []string {
	return strings.Fields(`SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
		GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO NIX_SSL_CERT_FILE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH`)
}

// surveyedVariables lists every variable that a survey reads.
func surveyedVariables() []string {
	names := strings.Fields("PATH HOME XDG_CONFIG_HOME GOENV CARGO_HOME RUSTUP_HOME NVM_DIR JAVA_HOME")
	for _, m := range managers() {
		names = append(names, m.rootVar, m.choiceVar)
	}
	return slices.Concat(names, goVariables(), mirrorVariables(), certificateVariables())
}

func (v *survey) readSettings() {
	for _, name := range mirrorVariables() {
		if value := v.env[name]; value != "" {
			v.taskEnv[name] = v.mirrors(value)
		}
	}
	for _, name := range certificateVariables() {
		if v.showCertificates(v.env[name]) {
			v.taskEnv[name] = v.env[name]
		}
	}
	if home := v.env["JAVA_HOME"]; v.isFile(filepath.Join(home, "release")) && v.show(home) {
		v.taskEnv["JAVA_HOME"] = home
		v.note("JAVA_HOME", v.fingerprint(filepath.Join(home, "release")))
	}
	v.readGoSettings()
	v.readNPMSettings()
	v.readPipSettings()
	v.readCargoSettings()
	v.note("variables", strings.Join(v.taskEnv.list(), "\n"))
}

func (v *survey) configFile(name string) string {
	return filepath.Join(v.env.dir("XDG_CONFIG_HOME", ".config"), name)
}

func (v *survey) addHomeFile(name, text string) {
	if text != "" {
		v.homeFiles[name] = []byte(text)
		v.note(name, text)
	}
}

func (v *survey) readGoSettings() {
	saved := parseSettings(v.read(cmp.Or(v.env["GOENV"], v.configFile("go/env"))))
	for _, name := range goVariables() {
		if value := cmp.Or(v.env[name], saved[name]); value != "" {
			v.taskEnv[name] = v.mirrors(value)
		}
	}
	var shipped map[string]string
	if program := v.lookPath("go"); program != "" {
		shipped = parseSettings(v.read(filepath.Join(realPath(program), "../../go.env")))
	}
	v.mirrors(cmp.Or(v.taskEnv["GOPROXY"], shipped["GOPROXY"]))
	if sumdb, _, _ := strings.Cut(cmp.Or(v.taskEnv["GOSUMDB"], shipped["GOSUMDB"]), "+"); strings.Contains(sumdb, ".") {
		v.mirrors("https://" + sumdb)
	}
}

func (v *survey) readNPMSettings() {
	var text strings.Builder
	settings := parseSettings(v.read("/etc/npmrc") + "\n" + v.read("/usr/local/etc/npmrc") + "\n" + v.read(v.env.dir("", ".npmrc")))
	for _, key := range sortedKeys(settings) {
		value := settings[key]
		switch {
		case key == "registry", key == "strict-ssl", key[0] == '@' && strings.HasSuffix(key, ":registry"):
			text.WriteString(key + "=" + v.mirrors(value) + "\n")
		case key == "cafile" && v.showCertificates(value):
			text.WriteString(key + "=" + value + "\n")
		}
	}
	v.addHomeFile(".npmrc", text.String())
}

func (v *survey) readPipSettings() {
	settings := parseSettings(v.read("/etc/pip.conf") + "\n" + v.read(v.env.dir("", ".pip/pip.conf")) + "\n" + v.read(v.configFile("pip/pip.conf")))
	for key, name := range map[string]string{"index-url": "PIP_INDEX_URL", "extra-index-url": "PIP_EXTRA_INDEX_URL", "trusted-host": "PIP_TRUSTED_HOST"} {
		if v.taskEnv[name] == "" && settings[key] != "" {
			v.taskEnv[name] = v.mirrors(settings[key])
		}
	}
	if v.taskEnv["PIP_CERT"] == "" && v.showCertificates(settings["cert"]) {
		v.taskEnv["PIP_CERT"] = settings["cert"]
	}
}

type cargoSource struct {
	ReplaceWith string `toml:"replace-with,omitempty"`
	Registry    string `toml:"registry,omitempty"`
	Index       string `toml:"index,omitempty"`
	Protocol    string `toml:"protocol,omitempty"`
	Directory   string `toml:"directory,omitempty"`
}

func (v *survey) readCargoSettings() {
	var config struct {
		Source     map[string]*cargoSource `toml:"source,omitempty"`
		Registries map[string]*cargoSource `toml:"registries,omitempty"`
		HTTP       struct {
			CAInfo string `toml:"cainfo,omitempty"`
		} `toml:"http,omitempty"`
	}
	dir := v.env.dir("CARGO_HOME", ".cargo")
	text := cmp.Or(v.read(filepath.Join(dir, "config")), v.read(filepath.Join(dir, "config.toml")))
	if text == "" || toml.Unmarshal([]byte(text), &config) != nil {
		return
	}
	for _, sources := range []map[string]*cargoSource{config.Source, config.Registries} {
		for _, source := range sources {
			source.Registry, source.Index = v.mirrors(source.Registry), v.mirrors(source.Index)
			v.show(source.Directory)
		}
	}
	if !v.showCertificates(config.HTTP.CAInfo) {
		config.HTTP.CAInfo = ""
	}
	if kept, err := toml.Marshal(config); err == nil {
		v.addHomeFile(".cargo/config.toml", string(kept))
	}
}

// showCertificates shows a CA bundle or folder, unless a private key is in it.
func (v *survey) showCertificates(path string) bool {
	if isSystem(path) {
		return true
	}
	for _, file := range append(v.glob(path, "*"), path) {
		if strings.Contains(v.read(file), "PRIVATE KEY") {
			return false
		}
	}
	return v.show(path)
}

// mirrors strips the credentials from each URL in a setting, and remembers its host.
func (v *survey) mirrors(setting string) string {
	var clean strings.Builder
	for setting != "" {
		end := strings.IndexAny(setting, ",| ")
		// A separator that an @ follows before the next URL is part of a password.
		for end >= 0 && strings.Contains(setting[:end], "://") && inUserInfo(setting[end:]) {
			next := strings.IndexAny(setting[end+1:], ",| ")
			if end += next + 1; next < 0 {
				end = -1
			}
		}
		if end < 0 {
			clean.WriteString(v.mirror(setting))
			break
		}
		clean.WriteString(v.mirror(setting[:end]) + setting[end:end+1])
		setting = setting[end+1:]
	}
	return clean.String()
}

func inUserInfo(rest string) bool {
	beforeNextURL, _, _ := strings.Cut(rest, "://")
	return strings.Contains(beforeNextURL, "@")
}

func (v *survey) mirror(address string) string {
	scheme, rest, isURL := strings.Cut(address, "://")
	if !isURL {
		return address
	}
	rest, _, _ = strings.Cut(rest[strings.LastIndex(rest, "@")+1:], "?")
	if u, err := url.Parse("//" + rest); err == nil && u.Host != "" {
		v.registries[strings.ToLower(u.Host)] = true
	}
	return scheme + "://" + rest
}

// parseSettings reads KEY=VALUE lines. Sections are ignored, and an indented
// line without a key continues the value above it.
func parseSettings(text string) map[string]string {
	settings := map[string]string{}
	last := ""
	for line := range strings.Lines(text) {
		key, value, found := strings.Cut(line, "=")
		key = strings.TrimSpace(key)
		switch {
		case key == "" || strings.ContainsAny(key[:1], "#;["):
			last = ""
		case last != "" && (line[0] == ' ' || line[0] == '\t') && (!found || strings.Contains(key, "://")):
			settings[last] = strings.TrimSpace(settings[last] + " " + strings.TrimSpace(line))
		case found:
			last, settings[key] = key, strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	return settings
}
