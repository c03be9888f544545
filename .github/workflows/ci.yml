name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # scripts/compat.sh takes the last release from the history
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: 21
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/mulligan/kafka-*
            ~/.cache/mulligan/hivemq-*
            ~/.cache/mulligan/golangci-lint-*
          key: tools-${{ runner.os }}-${{ hashFiles('.ci/run', 'scripts/*') }}
      - run: bash .ci/run
      - run: scripts/release-vulncheck.sh
