#!/usr/bin/env bash
# Adopts Mulligan as a stranger would, and fails where a stranger would be stuck.
set -euo pipefail

usage() {
	cat <<'END'
Usage: MULLIGAN_KAFKA_BROKERS=HOST:PORT scripts/adopt.sh

It publishes the working tree as a scratch git repository, to which git is sent
in place of GitHub. It then installs the command from there and from a release
archive, runs the demo of each, and runs the README's program in an empty module.

Use a cluster for tests: that program joins the group "billing", reads "orders"
and writes "orders.dlq". Of your own files, only Go's build cache is written.

Example:
  eval "$(scripts/kafka.sh start)"
  scripts/adopt.sh
END
}

die() {
	echo "adopt.sh: $*" >&2
	exit 1
}

# typed shows a line as a user would type it, and runs it.
typed() {
	echo "\$ $1"
	eval "$1"
}

# expect TEXT COMMAND... shows the line of the command's output that has the text.
expect() {
	local text=$1 output
	shift
	echo "\$ $*"
	output=$("$@" 2>&1) || die "that failed:"$'\n'"$output"
	grep -F -- "$text" <<<"$output" || die "want '$text' in:"$'\n'"$output"
}

# await WHAT COMMAND... repeats the command while the README's program runs.
await() {
	local what=$1 deadline=$((SECONDS + 60))
	shift
	until "$@"; do
		if ! kill -0 "$program" 2>/dev/null || ((SECONDS > deadline)); then
			die "no $what; the program said:"$'\n'"$(cat log)"
		fi
		sleep 0.1
	done
}

# isolate keeps the made-up version out of the user's module cache, which still
# serves the other modules. With -trimpath, the build cache serves them too.
isolate() {
	local proxies builds sums
	proxies="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
	builds=$(go env GOCACHE) sums=$(go env GOSUMDB)
	PATH=$work/bin:$(go env GOROOT)/bin:$PATH
	export GOENV=off GOPROXY=$proxies GOCACHE=$builds GOSUMDB=$sums GOPATH=$work/go GOMODCACHE=$work/go/pkg/mod \
		GOBIN=$work/bin GOFLAGS='-trimpath -modcacherw' GOWORK=off CGO_ENABLED=0
	unset GOPRIVATE GONOPROXY GONOSUMDB "${!GIT_@}"
	export GIT_CONFIG_GLOBAL=$work/gitconfig GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
	git config --global user.name Stranger
	git config --global user.email stranger@example.com
	git config --global "url.file://$work/origin.insteadOf" https://github.com/mulligan/mulligan
}

# publish needs no history or branch of the checkout. The fixed time gives the
# same files the same version, and so the same cached builds.
publish() {
	git init -q -b main "$work/origin"
	git -C "$root" --git-dir="$work/origin/.git" --work-tree=. add -A
	GIT_AUTHOR_DATE=2026-01-01T00:00:00Z GIT_COMMITTER_DATE=2026-01-01T00:00:00Z git -C "$work/origin" commit -q -m Publish
	git -C "$work/origin" reset -q --hard
	commit=$(git -C "$work/origin" rev-parse --short=12 HEAD)
}

install_from_git() {
	typed 'GOPRIVATE=github.com/mulligan go install github.com/mulligan/mulligan/cmd/mulligan@main'
	expect "-$commit" mulligan --version
	expect 'orders are accounted for' mulligan demo
}

install_from_archive() (
	local name
	name=mulligan_v0.1.0_$(go env GOOS)_$(go env GOARCH)
	"$work/origin/scripts/release.sh" --version v0.1.0 --go local --out dist "$(go env GOOS)/$(go env GOARCH)"
	cd dist
	typed 'shasum -a 256 --check --ignore-missing SHA256SUMS'
	typed "tar -xzf $name.tar.gz"
	expect 'version v0.1.0' "$name/mulligan" --version
	expect 'orders are accounted for' "$name/mulligan" demo
)

build_the_readmes_program() {
	"$root/scripts/readme-program.sh" "$root/README.md" >main.go
	typed 'go mod init billing'
	typed 'GOPRIVATE=github.com/mulligan go get github.com/mulligan/mulligan@main'
	typed 'go mod tidy'
	typed 'go build'
	expect "-$commit" go list -m github.com/mulligan/mulligan
	go build -o send "$root/scripts/adopt/main.go"
}

letters() { mulligan dlq list --brokers "$brokers" --topic "$1" --key "$key" --json 2>/dev/null; }
topics_exist() { letters orders && letters orders.dlq; }
dead_lettered() { [[ -n $(letters orders.dlq) ]]; }

# The key and the amount tell this run's orders from those of an earlier one.
run_the_readmes_program() {
	local cents=$RANDOM$RANDOM letter
	cents=1$cents key=stranger-$cents
	./billing "$brokers" 2>log &
	program=$!
	await topics topics_exist
	./send "$brokers" "$key" "{\"cents\": $cents}" '{"cents": 0}'
	await "dead letter" dead_lettered
	kill -TERM "$program"
	wait "$program" || die "the program did not end cleanly:"$'\n'"$(cat log)"
	program=''

	[[ $(grep -c "charged $cents cents" log) == 1 ]] || die "want one charge of $cents cents in:"$'\n'"$(cat log)"
	letter=$(letters orders.dlq)
	[[ $letter == *'nothing to charge'* && $letter != *$'\n'* ]] || die "want one letter with nothing to charge in:"$'\n'"$letter"
	grep -e "charged $cents cents" -e 'nothing to charge' log
}

clean_up() {
	[[ -z $program ]] || kill "$program" 2>/dev/null || true
	chmod -R u+w "$work"
	rm -rf "$work"
}

if (($#)); then
	usage
	[[ $1 == -h || $1 == --help ]] && exit || exit 2
fi
brokers=${MULLIGAN_KAFKA_BROKERS:-}
[[ -n $brokers && $brokers != embedded ]] || die "set MULLIGAN_KAFKA_BROKERS to a Kafka cluster; see --help"

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d) program=''
trap clean_up EXIT
cd "$root" # where Go picks a toolchain that suits go.mod
isolate
publish
cd "$work"
install_from_git
install_from_archive
mkdir billing
cd billing
build_the_readmes_program
run_the_readmes_program
echo "Adopted in $SECONDS s: one order was charged, and one dead-lettered."
