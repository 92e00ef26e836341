package lease

import (
	"fmt"
	"maps"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/types/known/anypb"
)

// The platform properties that a worker acts on. Any other is a label to match.
const (
	// PropKeep, repeated, is a folder below the input root that stays warm.
	PropKeep = "ciresk-keep"
	// PropCollect, repeated, is a glob from the input root. Stale matches are
	// deleted before the command; those it writes go in [Report.Collected].
	PropCollect = "ciresk-collect"
	// PropToolchain, repeated, is NAME@VERSION.
	PropToolchain = "ciresk-toolchain"
	// PropImage is an OCI image reference, with or without "docker://".
	PropImage = "container-image"
	// PropCPU caps vCPUs, as a decimal number.
	PropCPU = "ciresk-cpu"
	// PropMemory caps memory, in bytes.
	PropMemory = "ciresk-memory"
	// PropNetwork is "none", "public" or hosts joined by commas. It puts the
	// request in the key; [Conditions.Egress] is what the worker enforces.
	PropNetwork = "ciresk-network"
	// PropHostTools, when "true", gives the command the worker's tools on PATH,
	// their settings and a warm HOME, beneath the command's own variables.
	PropHostTools = "ciresk-host-tools"
)

// Root is where an isolated command finds its input root.
const Root = "/workspace"

// PlatformOf prefers the action's platform to the command's, which older clients use.
func PlatformOf(action *repb.Action, command *repb.Command) *repb.Platform {
	if len(action.GetPlatform().GetProperties()) > 0 {
		return action.GetPlatform()
	}
	return command.GetPlatform() //nolint:staticcheck // Clients before REAPI 2.2 send it only here.
}

// Values returns every value of one property.
func Values(p *repb.Platform, name string) []string {
	var values []string
	for _, prop := range p.GetProperties() {
		if prop.GetName() == name {
			values = append(values, prop.GetValue())
		}
	}
	return values
}

// Environment identifies the tools that an action with platform p would run
// with. It is not known until the worker has resolved each of p's pins.
func (o *Offer) Environment(p *repb.Platform) (env map[string]string, known bool) {
	env = map[string]string{}
	if len(Values(p, PropImage)) == 0 {
		maps.Copy(env, o.GetTools())
	}
	env["platform"] = o.GetLabels()["os"] + "/" + o.GetLabels()["arch"]
	for _, prop := range p.GetProperties() {
		part := "image"
		switch prop.GetName() {
		case PropToolchain:
			part, _, _ = strings.Cut(prop.GetValue(), "@")
		case PropImage:
		default:
			continue
		}
		if env[part], known = o.GetPins()[prop.GetName()+"="+prop.GetValue()]; !known {
			return nil, false
		}
	}
	return env, true
}

// Attach adds the report to a result's metadata.
func (r *Report) Attach(metadata *repb.ExecutedActionMetadata) error {
	packed, err := anypb.New(r)
	if err != nil {
		return fmt.Errorf("encode the worker's report: %w", err)
	}
	metadata.AuxiliaryMetadata = append(metadata.AuxiliaryMetadata, packed)
	return nil
}

// ReportOf returns a result's report, or nil if another executor produced the result.
func ReportOf(result *repb.ActionResult) *Report {
	for _, packed := range result.GetExecutionMetadata().GetAuxiliaryMetadata() {
		if r := new(Report); packed.UnmarshalTo(r) == nil {
			return r
		}
	}
	return nil
}
