package manifest

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"gopkg.in/yaml.v3"
)

const (
	maxNameBytes   = 100
	minCPU, maxCPU = 0.01, 4096
	minMemory      = 16 << 20
)

func isASCIIAlnum(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// madeOf reports whether s is not empty and holds only ASCII letters, digits and extra.
func madeOf(s, extra string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return !isASCIIAlnum(r) && !strings.ContainsRune(extra, r) })
}

// checkTaskName admits only names that need no quotes in a command to run next.
func (p *parser) checkTaskName(e entry) {
	odd := strings.ContainsFunc(e.name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !unicode.IsMark(r) && !strings.ContainsRune("_-.:", r)
	})
	switch {
	case odd || e.name == "" || len(e.name) > maxNameBytes || strings.ContainsAny(e.name[:1], "-.:"):
		p.fail(e.key, "%q cannot name a task; use up to %d letters, digits and _ - . : and start with a letter or a digit", e.name, maxNameBytes)
	case e.name == "exec":
		p.fail(e.key, `"exec" is the kind of the jobs of "ciresk ci exec"; give the task another name`)
	}
}

func (p *parser) variableName(n *yaml.Node) string {
	name := p.text(n)
	switch {
	case !madeOf(name, "_") || unicode.IsDigit(rune(name[0])):
		p.fail(n, "%q cannot name a variable; use letters, digits and _, and start with a letter", name)
	case strings.HasPrefix(name, "CIRESK_SHARD_"):
		p.fail(n, "%s is set for each shard; use the shards key", name)
	}
	return name
}

func (p *parser) env(n *yaml.Node) map[string]string {
	return p.table(n, "{NAME: value}", func(e entry) string {
		p.variableName(e.key)
		return p.text(e.value)
	})
}

func (p *parser) toolchains(n *yaml.Node) map[string]string {
	return p.table(n, `{go: "1.26"}`, func(e entry) string {
		if !madeOf(e.name, "_-.+") || !isASCIIAlnum(rune(e.name[0])) {
			p.fail(e.key, "%q cannot name a toolchain; use a name such as go, rust or node", e.name)
		}
		version := p.filled(e.value)
		if !madeOf(version, "_-.+") || !isASCIIAlnum(rune(version[0])) {
			p.fail(e.value, "%q is not a version of %s; give one such as 1.26, not a range", version, e.name)
		}
		return version
	})
}

func (p *parser) platform(n *yaml.Node) map[string]string {
	return p.table(n, "{os: linux}", func(e entry) string {
		// These would reach the worker as settings, past the checks of their own keys.
		if lower := strings.ToLower(e.name); lower == "" || strings.HasPrefix(lower, "ciresk-") || lower == "container-image" {
			p.fail(e.key, "%q cannot name a label; use the task's own keys, such as image, cpu and network", e.name)
		}
		return p.filled(e.value)
	})
}

func (p *parser) image(n *yaml.Node) string {
	image := p.filled(n)
	if !madeOf(image, "_-.:/@[]") {
		p.fail(n, "%q is not an image reference; write it like debian:13", image)
	}
	return image
}

func (p *parser) network(n *yaml.Node) Network {
	if n = p.resolve(n); n.Kind == yaml.ScalarNode {
		mode := Network(p.filled(n))
		if mode != NetworkNone && mode != NetworkPublic {
			p.fail(n, "network is %q; use none, public, or a list of hosts as in [example.com]", mode)
		}
		return mode
	}
	hosts := p.set(n, func(item *yaml.Node) string {
		host := strings.ToLower(p.text(item))
		if Network(host) == NetworkNone || Network(host) == NetworkPublic {
			p.fail(item, "%s is not a host; write network: %s, without the list", host, host)
		} else if !madeOf(strings.TrimPrefix(host, "*."), "_-.:[]") {
			p.fail(item, "%q is not a host; write it like example.com or *.example.com, with no scheme or path", host)
		}
		return host
	})
	if len(hosts) == 0 {
		return NetworkNone
	}
	slices.Sort(hosts)
	return Network(strings.Join(hosts, ","))
}

func (p *parser) boolean(n *yaml.Node) bool {
	text := p.text(n)
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		p.fail(n, "%s is %q; use true or false", p.key, text)
	}
	return false
}

func (p *parser) integer(n *yaml.Node, least, most int) int {
	text := p.text(n)
	value, err := strconv.Atoi(text)
	if err != nil || value < least || value > most {
		p.fail(n, "%s is %q; use a whole number from %d to %d", p.key, text, least, most)
	}
	return value
}

func (p *parser) timeout(n *yaml.Node) time.Duration {
	text := p.text(n)
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || d <= 0 || d > MaxTimeout {
		p.fail(n, "timeout is %q; use a time of up to 24h with its unit, such as 90s, 10m or 1h30m", text)
	}
	return d
}

func (p *parser) cpu(n *yaml.Node) float64 {
	text := p.text(n)
	cpus, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(cpus) || cpus < minCPU || cpus > maxCPU {
		p.fail(n, "cpu is %q; use a number of vCPUs from %v to %v, such as 2 or 0.5", text, minCPU, maxCPU)
	}
	return cpus
}

// ParseSize reads a size of 1 MiB or more. Every unit is a power of 1024, as container tools have it.
func ParseSize(text string) (bytes int64, ok bool) {
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	unit := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(text[len(number):]), "b"), "i")
	power := slices.Index([]string{"", "k", "m", "g", "t"}, unit)
	amount, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	size := math.Ldexp(amount, 10*power)
	return int64(size), err == nil && power >= 0 && size >= 1<<20 && size <= 1<<50
}

func (p *parser) memory(n *yaml.Node) int64 {
	size, ok := ParseSize(p.text(n))
	if !ok || size < minMemory {
		p.fail(n, "memory is %q; use at least 16MiB, with its unit, such as 512MiB or 4GiB", p.text(n))
	}
	return size
}

func (p *parser) version(n *yaml.Node) {
	text := p.text(n)
	version, err := strconv.ParseFloat(text, 64)
	if err == nil && version > Version {
		p.fail(n, "the manifest has version %s, and this release reads version %d; upgrade ciresk", text, Version)
	} else if version != Version {
		p.fail(n, "version is %q; use %d", text, Version)
	}
}
