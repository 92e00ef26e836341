# Runs one task on a cluster's worker, and leaves under out/ what a Ciresk worker
# would have reported. The variables before this text come from wrapper.go.
# out/exit is written last: without it there is no verdict.
set -e -o pipefail
top=$PWD
mkdir -p out/tools work lists home

# Version managers put shims on PATH that stay the same when the tool changes.
(
  export LC_ALL=C TZ=UTC
  cd /
  IFS=:
  { cat /etc/os-release; ls -lnL --time-style=+%s $PATH; } 2>/dev/null | grep -v '^total \|^d' |
    tr -s ' ' | cut -d' ' -f1,5- | sha256sum >"$top/out/tools/system" || true
  for tool in 'go:version' 'rustc:--version' 'node:--version' 'python3:--version'; do
    $tool >"$top/out/tools/${tool%%:*}" 2>/dev/null </dev/null || true
  done
  test -s "$top/out/tools/system"
)

# Clusters share input files between actions, so the task gets a copy.
cp -RP in/. work
chmod -R u+w work
cd work
printf %s "$PWD" >../out/root

matches() (
  shopt -s globstar dotglob nullglob
  IFS=
  for glob in "${collect[@]}"; do
    for file in $glob; do
      if [[ -f $file && ! -L $file ]]; then printf '%s\0' "$file"; fi
    done
  done
)
sorted() { LC_ALL=C sort -zu; }
compare() { LC_ALL=C comm -z "$@"; }
paths() { find . "$@" \( -type f -o -type l \) -print0 | sorted; }
# Each record is a path, two slashes, and one fact about it.
facts() {
  xargs -0r bash -c 'find "$@" -maxdepth 0 \( -type l -printf "%p//link %l\0" -o -perm -u+x -printf "%p//executable\0" -o -printf "%p//plain\0" \)' find <"$1"
  xargs -0r bash -c 'find "$@" -maxdepth 0 -type f -print0' find <"$1" | xargs -0r sha256sum -z | LC_ALL=C sed -zE 's|^(.{64})  (.*)|\2//\1|'
}
copy() { mkdir -p "$1" && xargs -0r cp -P --parents -t "$1" --; }

matches | xargs -0r rm -f --
paths >../lists/before
facts ../lists/before | sorted >../lists/facts

code=0
started=$(date +%s%N)
# The outer redirection keeps this shell's own word on a killed command out of the log.
{ (
  exec 2>&3 3>&-
  cd "./$dir" && exec timeout --foreground -k 5 "$seconds" env -- HOME="$top/home" "${variables[@]}" "$@"
) || code=$?; } 3>&2 2>/dev/null
ended=$(date +%s%N)

find . \( -type d ! -perm -u+rx -exec chmod u+rx {} \; \) -o \( -type f ! -perm -u+r -exec chmod u+r {} + \)
paths >../lists/after
compare -12 ../lists/before ../lists/after >../lists/stayed
facts ../lists/stayed | sorted >../lists/facts-after
compare -23 ../lists/facts ../lists/facts-after | LC_ALL=C sed -z 's|//.*||' | sorted >../out/changed
if [[ $capture == CAPTURE_ALWAYS || $capture == CAPTURE_ON_CHANGE && -s ../out/changed ]]; then
  { compare -12 ../out/changed ../lists/after; paths "${prune[@]}" | compare -13 ../lists/before -; } | copy ../out/captured
fi
matches | sorted | copy ../out/collected
echo "$code $started $ended" >../out/exit
