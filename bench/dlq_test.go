package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDeadLettersAreSummarizedAndRedrivenBesideTheirPeers(t *testing.T) {
	t.Parallel()
	var tables strings.Builder

	_, err := bench(t.Context(), []string{"-dlq", "-brokers", brokers(t), "-rounds", "1", "-scale", "0.01"}, &tables, io.Discard)

	require.NoError(t, err)
	assert.Contains(t, tables.String(), "| summary | 1,000 | mulligan |")
	assert.Contains(t, tables.String(), "| redrive | 10,000 | franz-go, tuned |")
	assert.Contains(t, tables.String(), "| reorder | 10,000 | mulligan |")
}
