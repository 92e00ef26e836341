package execution

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/lease"
)

// needs are what an action asks of a worker.
type needs struct {
	labels    []label
	cpus      float64
	memory    int64
	isolation bool
}

type label struct{ name, value string }

func needsOf(p *repb.Platform, untrusted bool) (needs, error) {
	n := needs{isolation: untrusted}
	for _, prop := range p.GetProperties() {
		name, value := prop.GetName(), prop.GetValue()
		var err error
		switch name {
		case lease.PropKeep, lease.PropCollect, lease.PropToolchain, lease.PropNetwork, lease.PropHostTools:
		case lease.PropImage:
			n.isolation = true
		case lease.PropCPU:
			if n.cpus, err = strconv.ParseFloat(value, 64); err != nil || !(n.cpus > 0) || math.IsInf(n.cpus, 0) {
				return needs{}, fmt.Errorf("%w: platform property %s=%.40q: want a number of vCPUs above 0", cas.ErrInvalid, name, value)
			}
		case lease.PropMemory:
			if n.memory, err = strconv.ParseInt(value, 10, 64); err != nil || n.memory <= 0 {
				return needs{}, fmt.Errorf("%w: platform property %s=%.40q: want a number of bytes above 0", cas.ErrInvalid, name, value)
			}
		default:
			n.labels = append(n.labels, labelOf(name, value))
		}
	}
	return n, nil
}

// labelOf turns the names of REAPI's platform lexicon into Go's, which workers use.
func labelOf(name, value string) label {
	lower := strings.ToLower(value)
	switch strings.ToLower(name) {
	case "os", "osfamily":
		if lower == "macos" {
			lower = "darwin"
		}
		return label{"os", lower}
	case "arch", "isa":
		switch lower {
		case "x86-64", "x86_64":
			lower = "amd64"
		case "arm-a64", "aarch64":
			lower = "arm64"
		}
		return label{"arch", lower}
	}
	return label{name, value}
}

func (n needs) metBy(o *lease.Offer) bool {
	if n.isolation && !o.GetIsolated() || n.cpus > o.GetCpus() {
		return false
	}
	// A worker that cannot tell its memory states none.
	if o.GetMemoryBytes() > 0 && n.memory > o.GetMemoryBytes() {
		return false
	}
	for _, l := range n.labels {
		if value, ok := o.GetLabels()[l.name]; !ok || value != l.value {
			return false
		}
	}
	return true
}

// String is the same only for equal needs.
func (n needs) String() string {
	var parts []string
	for _, l := range n.labels {
		parts = append(parts, quoted(l.name)+"="+quoted(l.value))
	}
	if n.cpus > 0 {
		parts = append(parts, strconv.FormatFloat(n.cpus, 'g', -1, 64)+" vCPUs")
	}
	if n.memory > 0 && n.memory%(1<<20) == 0 {
		parts = append(parts, strconv.FormatInt(n.memory>>20, 10)+" MiB of memory")
	} else if n.memory > 0 {
		parts = append(parts, strconv.FormatInt(n.memory, 10)+" bytes of memory")
	}
	if n.isolation {
		parts = append(parts, "isolation")
	}
	if len(parts) == 0 {
		return "any worker"
	}
	return strings.Join(parts, ", ")
}

func quoted(s string) string {
	if q := strconv.Quote(s); s == "" || len(q) != len(s)+2 || strings.ContainsAny(s, " ,=") {
		return q
	}
	return s
}

// describeOffer uses the words of [needs.String], so that the two can be compared by eye.
func describeOffer(o *lease.Offer) string {
	has := needs{cpus: o.GetCpus(), memory: o.GetMemoryBytes() >> 20 << 20, isolation: o.GetIsolated()}
	for _, name := range slices.Sorted(maps.Keys(o.GetLabels())) {
		has.labels = append(has.labels, label{name, o.GetLabels()[name]})
	}
	if !has.isolation {
		return has.String() + ", no isolation"
	}
	return has.String()
}
