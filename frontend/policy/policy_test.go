package policy_test

import (
	"strings"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/policy"
)

func TestTier(t *testing.T) {
	synced := api.Tree{Root: cas.Empty}
	for name, c := range map[string]struct {
		org       policy.Org
		key, want api.Tier
		req       api.SubmitRequest
	}{
		"an agent has its key's tier": {key: api.Trusted, want: api.Trusted, req: api.SubmitRequest{Tree: synced, Agent: true}},
		"an untrusted key":            {key: api.Untrusted, want: api.Untrusted, req: api.SubmitRequest{Tree: synced}},
		"a claim lowers":              {key: api.Trusted, want: api.Untrusted, req: api.SubmitRequest{Tree: synced, Untrusted: true}},
		"a pull request":              {key: api.Trusted, want: api.Untrusted, req: api.SubmitRequest{Tree: synced, Ref: "refs/pull/7/merge"}},
		"a stranger's repository":     {key: api.Trusted, want: api.Untrusted, req: api.SubmitRequest{Repo: "https://example.com/a/b"}},
		"a listed repository": {
			org: policy.Org{TrustedRepos: []string{"https://example.com/a/*"}},
			key: api.Trusted, want: api.Trusted, req: api.SubmitRequest{Repo: "https://example.com/a/b"},
		},
		"an agent under another name": {
			org: policy.Org{AgentBranchesUntrusted: true},
			key: api.Trusted, want: api.Untrusted, req: api.SubmitRequest{Tree: synced, Agent: true, Actor: "person"},
		},
		"a person beside untrusted agents": {
			org: policy.Org{AgentBranchesUntrusted: true},
			key: api.Trusted, want: api.Trusted, req: api.SubmitRequest{Tree: synced, Actor: "person"},
		},
		"an unlisted branch": {
			org: policy.Org{TrustedRefs: []string{"main"}},
			key: api.Trusted, want: api.Untrusted, req: api.SubmitRequest{Tree: synced, Ref: "topic"},
		},
	} {
		if got, _ := c.org.Tier(api.Principal{Tier: c.key}, c.req); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestPolicyOnlyNarrowsTheNetwork(t *testing.T) {
	listed := policy.Org{Network: policy.Network{UntrustedHosts: []string{"*.example.com", "example.org:8443"}}}
	for _, c := range []struct {
		org         policy.Org
		tier        api.Tier
		asked, want string
	}{
		{policy.Org{}, api.Trusted, "public", "public"},
		{policy.Org{}, api.Trusted, "none", ""},
		{policy.Org{}, api.Trusted, "a.example", "a.example"},
		{policy.Org{}, api.Untrusted, "public", ""},
		{policy.Org{}, api.Untrusted, "a.example", ""},
		{policy.Org{Network: policy.Network{TrustedHosts: []string{}}}, api.Trusted, "public", ""},
		{listed, api.Untrusted, "public", "*.example.com,example.org:8443"},
		{listed, api.Untrusted, "a.example.com,badexample.com", "a.example.com"},
		{listed, api.Untrusted, "*.com", "*.example.com"},
		{listed, api.Untrusted, "example.org:22", ""},
		{listed, api.Untrusted, "none", ""},
	} {
		e := c.org.Egress(c.tier, c.asked)
		got := strings.Join(e.GetHosts(), ",")
		if e.GetPublic() {
			got = "public"
		}
		if got != c.want {
			t.Errorf("%s asks for %s: got %q, want %q", c.tier, c.asked, got, c.want)
		}
	}
}
