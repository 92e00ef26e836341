# Installs what .ci/run needs, once, and puts it on PATH. Source it from bash.
# It needs Go, git and micromamba; system packages also need root on Debian or Ubuntu.

tools=${CIRESK_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ciresk-ci-tools}
mkdir -p "$tools"

# once NAME COMMAND... runs the command with $dir set to a new folder, unless it has passed before.
once() {
  dir=$tools/$1
  shift
  [ -e "$dir/.installed" ] && return
  rm -rf "$dir"
  "$@"
  touch "$dir/.installed"
}
conda() { micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "$@"; }
go_tool() { GOBIN=$dir/bin go install "$1"; }
npm_packages() { mkdir -p "$dir" && PATH=$tools/node-26/bin:$PATH npm install --silent --prefix "$dir" "$@"; }

command -v micromamba >/dev/null || {
  echo ".ci/run installs its tools with micromamba; install that first" >&2
  exit 1
}

missing=()
for pair in chromium:chromium ip:iproute2 gcc:gcc python3:python3 zsh:zsh fish:fish; do
  command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
if [ ${#missing[@]} -gt 0 ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

once golangci-lint-2.12.2 conda golangci-lint=2.12.2
PATH=$PATH:$dir/bin
once buildifier-8.5.1 conda buildifier=8.5.1
PATH=$PATH:$dir/bin
once gazelle-0.51.3 go_tool github.com/bazelbuild/bazel-gazelle/cmd/gazelle@v0.51.3
PATH=$PATH:$dir/bin
once bazel-9.0.0 conda bazel=9.0.0
PATH=$PATH:$dir/bin
if ! command -v cargo >/dev/null; then
  once rust conda rust
  PATH=$PATH:$dir/bin
fi
once uv-0.12.21 conda uv=0.12.21
PATH=$PATH:$dir/bin
once node-26 conda nodejs=26
# The inspector needs a newer Node than the other tests should find.
mcp_inspector() {
  npm_packages "@modelcontextprotocol/inspector@$1" && mkdir "$dir/bin" &&
    printf '#!/usr/bin/env bash\nPATH=%q:$PATH exec %q "$@"\n' "$tools/node-26/bin" "$dir/node_modules/.bin/mcp-inspector" >"$dir/bin/mcp-inspector" &&
    chmod +x "$dir/bin/mcp-inspector"
}
once mcp-inspector-2.12.0 mcp_inspector 2.12.0
PATH=$PATH:$dir/bin
once yarn-1.22.22 npm_packages yarn@1.22.22
PATH=$PATH:$dir/node_modules/.bin
once claude-code-2.1.358 npm_packages @anthropic-ai/claude-code@2.1.358
export CIRESK_TEST_CLAUDE=$dir/node_modules/.bin/claude
# Tests may provision toolchains from conda-forge.
export CIRESK_TEST_CONDA=1
