package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReleaseTellsItsVersion(t *testing.T) {
	release = "v1.2.3"
	defer func() { release = "" }()

	stdout, _, err := execute(t, "--version")

	require.NoError(t, err)
	assert.Equal(t, "mulligan version v1.2.3\n", stdout)
}
