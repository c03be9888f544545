version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    misspell:
      mode: restricted
      ignore-rules: [mosquitto]
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable:
        - require-error # a test may go on after an error, to report more
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/mulligan/mulligan

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
