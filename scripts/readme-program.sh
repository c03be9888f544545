#!/usr/bin/env bash
# Prints the first whole Go program of a Markdown page: readme-program.sh README.md
set -euo pipefail

awk '/^```/ { if (whole) exit; fenced = /^```go/; next } fenced && /^package main/ { whole = 1 } whole; END { exit !whole }' "$1" || {
	echo "readme-program.sh: $1 has no Go block with a package main" >&2
	exit 1
}
