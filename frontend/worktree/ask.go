package worktree

import "context"

// Git runs git in dir, as this package does, and returns its output without
// the last newline. Each of env is a further NAME=VALUE.
func Git(ctx context.Context, dir string, env []string, args ...string) (string, error) {
	c := git(ctx, dir, args...)
	c.Env = append(c.Env, env...)
	return c.text()
}
