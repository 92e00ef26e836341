package upstream

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/execution/lease"
)

func refusal(format string, args ...any) error {
	return status.Error(codes.FailedPrecondition, "the upstream cluster cannot run this task: "+fmt.Sprintf(format, args...))
}

func offline(conditions *lease.Conditions) bool {
	return !conditions.GetEgress().GetPublic() && len(conditions.GetEgress().GetHosts()) == 0
}

// admit refuses a task that would run with less than it was promised.
func (c *Cluster) admit(org string, p *repb.Platform, conditions *lease.Conditions) error {
	const vouch = "if the cluster keeps actions from each other, set upstream.execution.isolated in the cell's config"
	switch {
	case len(conditions.GetSecrets()) > 0:
		return refusal("its secrets would be stored in the cluster; remove `secrets`, or use a cell with its own workers")
	case conditions.GetUntrusted() && !c.opts.Isolated:
		return refusal("untrusted work needs isolation; %s", vouch)
	case org != c.opts.Organization && !c.opts.Isolated:
		return refusal("it serves only organization %q; %s", c.opts.Organization, vouch)
	case offline(conditions) && c.opts.OfflinePlatform == nil:
		return refusal("it may reach no network; set upstream.execution.offline_platform in the cell's config to the properties that cut the network off")
	case !offline(conditions) && !conditions.GetEgress().GetPublic():
		return refusal("it may reach only listed hosts, which takes a Ciresk worker's proxy; use `network: public` or `network: none`")
	}
	for _, prop := range p.GetProperties() {
		name, value := prop.GetName(), prop.GetValue()
		switch name {
		case lease.PropKeep, lease.PropCollect, lease.PropNetwork, lease.PropHostTools:
		case lease.PropToolchain:
			return refusal("it pins %q, which only a Ciresk worker provisions; remove `toolchains`, or use an `image`", value)
		case lease.PropCPU, lease.PropMemory:
			return refusal("only a Ciresk worker enforces `cpu` and `memory`; remove them, and size the workers with `platform`")
		case lease.PropImage:
			if !c.opts.Images {
				return refusal("it names an image; if the cluster obeys container-image, set upstream.execution.images in the cell's config")
			}
			if !strings.Contains(value, "@sha256:") {
				return refusal("the cell cannot tell what the tag in %q stands for there; name the image by its digest, as NAME@sha256:...", value)
			}
		default:
			if err := c.admitLabel(name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// admitLabel keeps a manifest from choosing how it is confined: clusters take
// privileges, networks and shared runners from platform properties.
func (c *Cluster) admitLabel(name, value string) error {
	has, ok := c.labels()[name]
	if !ok {
		has, ok = c.opts.Platform[name]
	}
	if ok && has == value || !ok && slices.Contains(c.opts.Labels, name) {
		return nil
	}
	if ok {
		return refusal("it asks for %q to be %q, and the cluster has %q", name, value, has)
	}
	return refusal("it asks for the label %q; list that under upstream.execution.labels in the cell's config", name)
}

// platformFor returns what the cluster is sent for an admitted task.
func (c *Cluster) platformFor(p *repb.Platform, conditions *lease.Conditions) *repb.Platform {
	values := map[string]string{}
	maps.Copy(values, c.opts.Platform)
	for _, prop := range p.GetProperties() {
		switch name := prop.GetName(); {
		case name == lease.PropImage:
			values[name] = "docker://" + strings.TrimPrefix(prop.GetValue(), "docker://")
		case slices.Contains(c.opts.Labels, name):
			values[name] = prop.GetValue()
		}
	}
	if offline(conditions) {
		maps.Copy(values, c.opts.OfflinePlatform)
	}
	sent := new(repb.Platform)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		sent.Properties = append(sent.Properties, &repb.Platform_Property{Name: name, Value: values[name]})
	}
	return sent
}
