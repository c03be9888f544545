#!/usr/bin/env bash
# Finds every fuzz target of the module, and runs one after another.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

usage() {
	cat <<'END'
Usage: scripts/fuzz.sh [TIME [PATTERN]]

  TIME      for each target, such as 20s (the default) or 5m; "list" runs none
  PATTERN   only the targets whose "./package FuzzName" matches this regexp

It runs at the lowest priority, with $FUZZ_WORKERS workers (default 1). Go saves
a failing input in the package's testdata/fuzz, where "go test" repeats it.
END
}

time=${1:-20s}
if [[ $time == -h || $time == --help ]]; then
	usage
	exit
elif (($# > 2)) || [[ ! $time =~ ^(list|([0-9]+[smh])+)$ ]]; then
	usage >&2
	exit 2
fi

# "go test -list" would start the integration tests' cluster.
targets=$(
	go list -f '{{range .TestGoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{range .XTestGoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}' ./... |
		while IFS= read -r file; do
			[[ -n $file ]] || continue
			package=$(dirname "./${file#"$PWD"/}")
			sed -nE "s|^func (Fuzz[A-Za-z0-9_]*)\(.*|$package \1|p" "$file"
		done
)
if ! targets=$(grep -E -- "${2:-}" <<<"$targets"); then
	echo "fuzz.sh: no target matches '${2:-}'" >&2
	exit 2
fi
if [[ $time == list ]]; then
	echo "$targets"
	exit
fi

failed=0
while read -r package name; do
	# Go would spend up to a minute shrinking each input that reaches new code.
	if output=$(nice -n 19 go test "$package" -run '^$' -fuzz "^$name\$" -fuzztime "$time" -fuzzminimizetime 20x -parallel "${FUZZ_WORKERS:-1}" 2>&1 </dev/null); then
		echo "ok    $package $name: $(sed -nE 's/.*execs: ([0-9]+).*/\1/p' <<<"$output" | tail -n 1) inputs"
	else
		printf 'FAIL  %s %s\n%s\n' "$package" "$name" "$output"
		failed=1
	fi
done <<<"$targets"
exit $failed
