// Package policy decides what an organization's jobs may do: their trust tier,
// their share of the cache, and what they may reach.
//
// Invariants: what a client claims can lower its tier and never raise it; and
// the operator's settings only ever narrow what a manifest asks for.
package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
)

// Org is the operator's settings for one organization. The zero Org is the default.
type Org struct {
	// AgentBranchesUntrusted runs every job that an agent submits as untrusted.
	AgentBranchesUntrusted bool `yaml:"agent_branches_untrusted"`
	// TrustedRefs, if set, are globs of the only branches that run trusted.
	TrustedRefs []string `yaml:"trusted_refs"`
	// TrustedRepos are globs of the URLs whose refs, fetched by the cell, can run trusted.
	TrustedRepos []string      `yaml:"trusted_repos"`
	Network      Network       `yaml:"network"`
	Budgets      budget.Limits `yaml:"budgets"`
}

// Network narrows what tasks reach.
type Network struct {
	// TrustedHosts, if set, are all that trusted tasks may reach.
	TrustedHosts []string `yaml:"trusted_hosts"`
	// UntrustedHosts are all that untrusted tasks may reach.
	UntrustedHosts []string `yaml:"untrusted_hosts"`
	// AllowPrivate lists the private address ranges that an allowed host may resolve to.
	AllowPrivate []string `yaml:"allow_private"`
}

// Check refuses settings that cannot be meant.
func (o Org) Check() error {
	for _, glob := range slices.Concat(o.TrustedRefs, o.TrustedRepos) {
		if !doublestar.ValidatePattern(glob) {
			return fmt.Errorf("%q is not a glob; write one like release/**", glob)
		}
	}
	for _, host := range slices.Concat(o.Network.TrustedHosts, o.Network.UntrustedHosts) {
		if host == "" || strings.ContainsAny(strings.TrimPrefix(host, "*."), "/*, ") {
			return fmt.Errorf("network: %q is not a host; write one like example.com, *.example.com or example.com:8443", host)
		}
	}
	for _, cidr := range o.Network.AllowPrivate {
		if _, err := netip.ParsePrefix(cidr); err != nil {
			return fmt.Errorf("network.allow_private: %q is not an address range; write one like 10.1.0.0/16", cidr)
		}
	}
	if err := o.Budgets.Check(); err != nil {
		return fmt.Errorf("budgets: %w", err)
	}
	return nil
}

// proposedRefs hold changes that anyone may have sent to a repository.
var proposedRefs = []string{"{refs/,}{pull,merge-requests,changes}/**"}

// Tier derives a job's tier from the key and the ref, and says why it is lower than the key's.
func (o Org) Tier(key api.Principal, req api.SubmitRequest) (tier api.Tier, why string) {
	switch {
	case key.Tier != api.Trusted || req.Untrusted:
		return api.Untrusted, ""
	case o.AgentBranchesUntrusted && (req.Agent || strings.HasPrefix(req.Actor, "agent:")):
		return api.Untrusted, "the organization has agent_branches_untrusted on"
	case req.Tree.Root.IsZero() && !matchAny(o.TrustedRepos, req.Repo):
		return api.Untrusted, "the cell fetched it from a repository outside the organization's trusted_repos"
	case len(o.TrustedRefs) > 0 && !matchAny(o.TrustedRefs, strings.TrimPrefix(req.Ref, "refs/heads/")):
		return api.Untrusted, "its ref is outside the organization's trusted_refs"
	case matchAny(proposedRefs, req.Ref):
		return api.Untrusted, "its ref is a pull request's"
	}
	return api.Trusted, ""
}

func matchAny(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) })
}

// Partitions returns the parts of the action cache that a job reads, its own first.
// No REAPI caller is given these, so none can forge a task's verdict.
func Partitions(tier api.Tier, keyID string) []string {
	if tier == api.Trusted {
		return []string{"ci"}
	}
	return []string{"ci/untrusted/" + keyID, "ci"}
}

// Egress grants what it can of a request in the form of [lease.PropNetwork].
func (o Org) Egress(tier api.Tier, asked string) *lease.Egress {
	allowed, open := o.Network.UntrustedHosts, false
	if tier == api.Trusted {
		allowed, open = o.Network.TrustedHosts, o.Network.TrustedHosts == nil
	}
	e := &lease.Egress{AllowPrivate: o.Network.AllowPrivate}
	switch {
	case asked == "none" || asked == "":
	case asked == "public":
		e.Public, e.Hosts = open, allowed
	case open:
		e.Hosts = strings.Split(asked, ",")
	default:
		for want := range strings.SplitSeq(asked, ",") {
			for _, have := range allowed {
				if host, ok := intersect(want, have); ok {
					e.Hosts = append(e.Hosts, host)
				}
			}
		}
	}
	if !e.GetPublic() && len(e.GetHosts()) == 0 {
		return nil
	}
	return e
}

// intersect returns the pattern that allows only what both a and b do.
func intersect(a, b string) (string, bool) {
	hostA, portA, _ := strings.Cut(strings.ToLower(a), ":")
	hostB, portB, _ := strings.Cut(strings.ToLower(b), ":")
	if covers(hostA, hostB) {
		hostA = hostB
	} else if !covers(hostB, hostA) {
		return "", false
	}
	if portA == "" {
		portA = portB
	}
	if portA == "" {
		return hostA, true
	}
	return hostA + ":" + portA, portB == "" || portA == portB
}

func covers(pattern, host string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == host || wild && strings.HasSuffix(host, suffix)
}
