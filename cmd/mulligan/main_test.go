package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func execute(t *testing.T, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, errOut strings.Builder
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&errOut)
	err = runRoot(t.Context(), root)
	return out.String(), errOut.String(), err
}

func TestDemoNeedsNoFlags(t *testing.T) {
	stdout, stderr, err := execute(t, "demo")

	require.NoError(t, err)
	assert.Contains(t, stdout, "embedded")
	assert.Contains(t, stdout, "All 1000 orders are accounted for.")
	assert.Empty(t, stderr)
}

func TestAMistakenCommandLineIsNamed(t *testing.T) {
	for want, args := range map[string][]string{
		`unknown command "dmeo"`:  {"dmeo"},
		`unknown command "extra"`: {"demo", "extra"},
		"unknown flag: --broker":  {"demo", "--broker", "x"},
		"--brokers is empty":      {"demo", "--brokers", ""},
		"has a scheme":            {"demo", "--brokers", "kafka://127.0.0.1"},
	} {
		t.Run(want, func(t *testing.T) {
			stdout, stderr, err := execute(t, args...)

			require.Error(t, err)
			assert.Contains(t, stderr, want)
			assert.Empty(t, stdout)
		})
	}
}
