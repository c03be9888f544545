#!/usr/bin/env bash
# Builds the archives of the mulligan command, and their checksums.
set -euo pipefail

usage() {
	cat <<'END'
Usage: scripts/release.sh [--version VERSION] [--go GO] [--out DIR] [OS/ARCH]...

  --version V   what "mulligan --version" says (default: git describe)
  --go GO       such as go1.26.0, or "local" for the one on the PATH (default:
                that in scripts/release-go-version, which Go downloads)
  --out DIR     an empty or new directory for the archives and SHA256SUMS
                (default dist)
  OS/ARCH       such as linux/arm64 (default: linux, darwin and windows, each
                on amd64 and arm64)

It builds the commit at HEAD, without uncommitted changes. The same commit,
VERSION, Go and git give the same bytes. Needs git 2.38 or later.
END
}

die() {
	echo "release.sh: $*" >&2
	exit 1
}

# notices prints the licences of Go and of the modules that are linked in.
notices() {
	local module dir file
	{
		echo "Go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/mulligan | sort -u
	} | while read -r module dir; do
		for file in "$dir"/{LICENSE,COPYING,NOTICE}*; do
			[[ -f $file ]] || continue
			printf '== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(cat "$file")"
		done
	done
}

build() (
	export GOOS=${1%/*} GOARCH=${1#*/}
	local name=mulligan_${version}_${GOOS}_$GOARCH binary=$work/mulligan format=tar.gz
	[[ $GOOS != windows ]] || binary+=.exe format=zip
	cd "$work/source"
	go build -trimpath -buildvcs=false -ldflags "-s -w -X main.release=$version" -o "$binary" ./cmd/mulligan
	notices >"$work/NOTICES"
	archive --format=$format --prefix="$name/" --add-file="$binary" --add-file="$work/NOTICES" \
		-o "$out/$name.$format" "$commit" LICENSE README.md
)

# git gives every file the commit's time and a fixed owner, on any system.
archive() { git -C "$root" -c tar.umask=022 -c core.autocrlf=false archive "$@"; }

version='' toolchain='' out=dist targets=()
while (($#)); do
	case $1 in
	-h | --help | help)
		usage
		exit
		;;
	--version | --go | --out)
		[[ -n ${2:-} ]] || die "$1 needs a value"
		case $1 in
		--version) version=$2 ;;
		--go) toolchain=$2 ;;
		--out) out=$2 ;;
		esac
		shift
		;;
	[a-z]*/[a-z0-9]*) targets+=("$1") ;;
	*) die "unknown argument '$1'; see --help" ;;
	esac
	shift
done
((${#targets[@]})) || targets=({linux,darwin,windows}/{amd64,arm64})

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
commit=$(git -C "$root" rev-parse HEAD) # once, since HEAD may move during the builds
[[ -n $version ]] || version=$(git -C "$root" describe --tags --always "$commit")
[[ $version =~ ^[0-9A-Za-z][0-9A-Za-z.+-]*$ ]] || die "--version must look like v1.2.3"
git -C "$root" diff --quiet HEAD || echo "release.sh: uncommitted changes are left out" >&2
mkdir -p "$out"
out=$(cd "$out" && pwd)
[[ -z $(ls -A "$out") ]] || die "$out is not empty; empty it, or choose another --out"

# Nothing of the builder's own settings may reach the bytes. An empty GOFLAGS
# would give way to that of "go env -w".
export LC_ALL=C TZ=UTC CGO_ENABLED=0 GOFLAGS=-mod=readonly GOWORK=off GOAMD64=v1 GOARM64=v8.0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
archive --prefix=source/ "$commit" | tar -xf - -C "$work"
export GOTOOLCHAIN=${toolchain:-$(cat "$work/source/scripts/release-go-version")}
for target in "${targets[@]}"; do build "$target"; done
cd "$out"
shasum -a 256 mulligan_* | tee SHA256SUMS
