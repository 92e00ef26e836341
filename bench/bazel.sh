#!/bin/bash
# Times Bazel on 500 tiny remote actions that all miss, against a new local cell
# and then against each REAPI server named as HOST:PORT (plain text, no token).
# Bazel's own JVM is warming up for the first few rounds.
# Needs ciresk and conda-forge's bazel-real on PATH.
set -euo pipefail
program=$(readlink -f "$(command -v bazel-real)")
prefix=${program%/bin/*}
scratch=$(mktemp -d)
cp -R "$(dirname "$0")/../e2e/testdata/bazel" "$scratch/workspace"
cd "$scratch/workspace"
export CIRESK_HOME=$scratch/state
unset CIRESK_CI_URL CIRESK_CI_TOKEN

bazel() {
  "$program" --nohome_rc --nosystem_rc --output_user_root="$prefix/share/bazel" \
    --output_base="$scratch/out" --server_javabase="$prefix/lib/jvm" "$@"
}
trap 'bazel shutdown; ciresk cell stop >/dev/null; chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
mv BUILD.bazel.in BUILD.bazel
mv MODULE.bazel.in MODULE.bazel
mv bazelrc .bazelrc
echo stubs >.bazelignore
sh stubs.sh
sh gen.sh 500

cell=$(ciresk cell start --json | sed 's/.*"grpc":"\([^"]*\)".*/\1/')
for round in 1 2 3 4 5 6 7 8 9; do
  for server in "$cell" "$@"; do
    name=$server flags=(--remote_executor="grpc://$server" --define=salt="$RANDOM$RANDOM")
    if [ "$server" = "$cell" ]; then
      name=ciresk flags+=(--credential_helper=127.0.0.1=ciresk)
    fi
    bazel clean 2>/dev/null
    bazel build "${flags[@]}" //graph:sink >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2; exit 1; }
    printf '%-8s %-22s %s\n' "$round" "$name" "$(sed -n 's/^INFO: \(Elapsed time.*\|.* processes: .*\)/\1/p' "$scratch/log" | paste -sd' ')"
  done
done
