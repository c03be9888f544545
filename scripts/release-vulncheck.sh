#!/usr/bin/env bash
# Runs govulncheck, with any arguments in place of "./...". Where vuln.go.dev
# cannot be reached, it reads the same reports from the module golang.org/x/vulndb,
# and says how old they are. With neither, it fails.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

readonly version=v1.11.0
bin=${MULLIGAN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mulligan}/govulncheck-$version
[[ -x $bin/govulncheck ]] || GOBIN=$(mkdir -p "$bin" && cd "$bin" && pwd) go install "golang.org/x/vuln/cmd/govulncheck@$version"
(($#)) || set -- ./...

# The standard library is judged as a release links it.
GOTOOLCHAIN=$(cat scripts/release-go-version)
export GOTOOLCHAIN
go version

if [[ $("$bin/govulncheck" -version) == *'DB updated'* ]]; then
	exec "$bin/govulncheck" "$@"
fi
reports=golang.org/x/vulndb@$(go list -m -f '{{.Version}}' golang.org/x/vulndb@latest)
go mod download "$reports"
go list -m -f 'vuln.go.dev cannot be reached. Using {{.Path}}: reports after {{.Time.Format "2006-01-02"}} are NOT checked.' "$reports"
exec "$bin/govulncheck" -db "file://$(go list -m -f '{{.Dir}}' "$reports")/data/osv" "$@"
