#!/usr/bin/env bash
# Checks the working tree against the last release, which it takes from git history.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/server.bash"

# The last release. Change it here after each release.
readonly release=18fe3bb8907bc42eb1f6ec58c205f390d798e32d
readonly module=github.com/mulligan/mulligan

usage() {
	cat <<'END'
Usage: scripts/compat.sh COMMAND [FLAG...]

  api      build the release's examples and its README's program against the
           working tree, and run the examples' tests that need no server
  stored   have the release and the working tree each read what the other
           stored, on the cluster at $MULLIGAN_KAFKA_BROKERS

Each FLAG goes to "go test". The release's source is kept in $MULLIGAN_CACHE
(default ~/.cache/mulligan), so that Go's build cache serves it.

Example:
  eval "$(scripts/kafka.sh start)"
  scripts/compat.sh stored -v -run Journal
END
}

export_release() {
	git cat-file -e "$release^{commit}" 2>/dev/null ||
		die "the released commit $release is not in the git history here. In a shallow clone, run 'git fetch --unshallow'; in GitHub Actions, check out with 'fetch-depth: 0'"
	[[ -d $released ]] && return
	mkdir -p "$cache"
	local partial
	partial=$(mktemp -d "$released.XXXXXX")
	git archive "$release" | tar -x -C "$partial"
	# Renamed last, so that an interrupted export is never taken for a whole one.
	[[ -d $released ]] || mv "$partial" "$released"
	rm -rf "$partial"
}

# user_module LIBRARY makes the current directory the module of a user who began
# with the release, and now builds with the source in LIBRARY. Its path is not
# Mulligan's, so Go refuses it Mulligan's internal packages.
user_module() {
	cp "$released/go.mod" .
	sort -u "$released/go.sum" "$1/go.sum" >go.sum
	go mod edit -module example.com/user -require "$module@v0.0.0" -replace "$module=$1"
	export GOWORK=off GOFLAGS="${GOFLAGS:-} -mod=mod" # so that LIBRARY may raise a requirement
}

check_api() {
	cd "$work"
	user_module "$root"
	mkdir readme internal
	"$root/scripts/readme-program.sh" "$released/README.md" >readme/main.go
	# The examples' own helpers go with them: examples/internal, and an MQTT server.
	cp -R "$released/examples" .
	cp -R "$released/internal/mqtttest" internal
	find . -name '*.go' -exec sed -E -i.orig "s#\"$module/(examples|internal/mqtttest)#\"example.com/user/\1#" {} +
	# This builds the packages with no tests too. Tests that need a server skip.
	unset MULLIGAN_TEST_ALL "${!MULLIGAN_POSTGRES_@}"
	go test -count=1 "$@" ./...
}

# build_version NAME LIBRARY puts the command and the worker in $work/NAME.
build_version() (
	mkdir "$work/$1"
	go -C "$2" build -buildvcs=false -o "$work/$1/mulligan" ./cmd/mulligan
	cd "$work/$1"
	user_module "$2"
	cp "$root"/integration_test/compat/worker/*.go .
	go build -buildvcs=false -tags "$1" -o worker .
)

check_stored() {
	[[ ${MULLIGAN_KAFKA_BROKERS:-embedded} != embedded ]] || die "set MULLIGAN_KAFKA_BROKERS to a Kafka cluster; see --help"
	build_version released "$released"
	build_version current "$root"
	# The tests mostly wait, so the number of cores is too low a limit.
	MULLIGAN_COMPAT_PROGRAMS=$work go test -count=1 -parallel 8 "$@" ./integration_test/compat
}

case ${1:-} in
api | stored) ;;
-h | --help)
	usage
	exit
	;;
*)
	usage >&2
	exit 2
	;;
esac

cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD released=$cache/release-$release
export_release
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"check_$1" "${@:2}"
