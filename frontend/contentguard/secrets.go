package contentguard

import (
	"encoding/base64"
	"slices"
	"strings"
)

// secretRules know credentials by their issuers' formats. None goes by
// randomness alone, which digests and lock files have as much of.
func secretRules() []rule {
	return []rule{
		{"private key", "-----BEGIN", `-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:[\s"'+,]|\\[rn]|[A-Za-z-]+: [^\n\\]*|\d+[\t:→])*([A-Za-z0-9+/]{20,})`, issued},
		{"AWS access key", "AKIA ASIA", `A[KS]IA([A-Z0-9]{16})(?:[^A-Za-z0-9+/]|$)`, issued},
		{"AWS secret key", "aws_secret_access_key AWS_SECRET_ACCESS_KEY SecretAccessKey", `\w+["']?\s*[:=]\s*["']?([A-Za-z0-9+/]{40})(?:[^A-Za-z0-9+/]|$)`, issued},
		{"GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", `gh._([A-Za-z0-9]{36,})`, issued},
		{"GitHub token", "github_pat_", `github_pat_(\w{60,})`, issued},
		{"GitLab token", "glpat- gldt- glrt-", `gl\w+-([\w-]{20,})`, mixed},
		{"Anthropic key", "sk-ant-", `sk-ant-[a-z]+\d\d-([\w-]{32,})`, issued},
		{"OpenAI key", "sk-", `sk-((?:proj|svcacct|admin)-[\w-]{40,}|[A-Za-z0-9]{48}\b)`, mixed},
		{"Slack token", "xoxb- xoxp- xoxa- xoxs- xoxr- xapp-", `x\w+-\d[\d-]{8,}([A-Za-z0-9-]{12,})`, issued},
		{"Slack webhook", "hooks.slack.com/services/", `hooks\.slack\.com/services/T\w+/B\w+/(\w{20,})`, issued},
		{"Stripe key", "sk_live_ rk_live_", `.k_live_([A-Za-z0-9]{20,})`, issued},
		{"Google API key", "AIza", `AIza([\w-]{35})(?:[^\w+/-]|$)`, issued},
		{"Google OAuth secret", "GOCSPX- ya29.", `(?:GOCSPX-|ya29\.)([\w-]{28,})`, issued},
		{"npm token", "npm_", `npm_([A-Za-z0-9]{36})\b`, mixed},
		{"PyPI token", "pypi-AgE", `pypi-AgE([\w-]{50,})`, issued},
		{"Hugging Face token", "hf_", `hf_([A-Za-z0-9]{34})\b`, mixed},
		{"SendGrid key", "SG.", `SG\.[\w-]{22}\.([\w-]{43})\b`, issued},
		{"DigitalOcean token", "dop_v1_ doo_v1_", `do._v1_([a-f0-9]{64})`, issued},
		{"Docker token", "dckr_pat_", `dckr_pat_([\w-]{27,})`, issued},
		{"Vault token", "hvs.", `hvs\.([\w-]{60,})`, mixed},
		{"Azure storage key", "AccountKey=", `AccountKey=([A-Za-z0-9+/]{86})==`, issued},
		{"age key", "AGE-SECRET-KEY-1", `AGE-SECRET-KEY-1([A-Z0-9]{58})`, issued},
		{"Ciresk key", "ciresk_", `ciresk_(?:[a-z]{1,8}_)?([A-Za-z2-7]{52})\b`, issued},
		{"signed web token", "eyJ", `eyJ[\w-]{10,}\.(eyJ[\w-]{10,})\.[\w-]{40,}`, expires},
		{"password in a URL", "://", `://[^\s/:@"'<>{}$]*:([^\s/@"'<>{}$()\[\]]{12,})@[\w.-]+`, mixed},
	}
}

// issued tells a value that a service made from one that a writer of examples did.
func issued(value string) bool {
	lower := strings.ToLower(value)
	if slices.ContainsFunc([]string{"example", "xxxxxx", "your", "redacted", "placeholder", "password"},
		func(word string) bool {
			return strings.Contains(lower, word) && (len(word) > 4 || strings.HasPrefix(lower, word))
		}) {
		return false
	}
	distinct := []byte(value)
	slices.Sort(distinct)
	return len(slices.Compact(distinct)) >= 6
}

// mixed is issued for formats that an identifier or a phrase could also have.
func mixed(value string) bool {
	has := func(low, high rune) bool {
		return strings.ContainsFunc(value, func(r rune) bool { return low <= r && r <= high })
	}
	return issued(value) && has('A', 'Z') && has('a', 'z') && (has('0', '9') || changesCaseOften(value))
}

func changesCaseOften(value string) bool {
	changes := 0
	for i := 1; i < len(value); i++ {
		if (value[i] >= 'a') != (value[i-1] >= 'a') {
			changes++
		}
	}
	return len(value) >= 20 && changes*5 >= len(value)*2
}

// expires tells a token that a service issued from those in manuals, which mostly have no expiry.
func expires(payload string) bool {
	claims, _ := base64.RawURLEncoding.DecodeString(payload)
	return strings.Contains(string(claims), `"exp"`)
}
