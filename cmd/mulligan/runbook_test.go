package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheRunbookRedrivesWhatItsSummaryCounted(t *testing.T) {
	c := newCluster(t, fourLetters()...) // of three declined cards, one is recent
	cause := c.field("cause", "summary")[0].(string)
	runbook, err := os.ReadFile("../../docs/runbook.md")
	require.NoError(t, err)

	for _, command := range regexp.MustCompile(`(?m)^mulligan dlq (\w+) +--brokers \S+ --topic \S+(.*)$`).FindAllStringSubmatch(string(runbook), -1) {
		args := strings.Fields(command[1] + strings.ReplaceAll(command[2], "CAUSE", cause))
		if command[1] == "redrive" {
			args = append(args, "--yes")
		}
		c.must(args...)
	}

	assert.Equal(t, "abc", c.keys())
}
