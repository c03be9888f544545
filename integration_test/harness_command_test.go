package integration_test

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// commandScene is a scene with the mulligan command.
type commandScene struct {
	*scene
	binary string
}

func newCommandScene(t *testing.T) commandScene {
	t.Helper()
	binary := program(t, "../cmd/mulligan") // while the test still runs alone
	return commandScene{newScene(t), binary}
}

// command returns "mulligan dlq" for a topic, not yet started.
func (s commandScene) command(topic string, args ...string) *exec.Cmd {
	args = append(append([]string{"dlq"}, args...), "--brokers", strings.Join(s.kafka.Brokers, ","), "--topic", topic)
	return exec.CommandContext(s.t.Context(), s.binary, args...)
}

// dlq runs a command that must succeed, and returns its standard output.
func (s commandScene) dlq(topic string, args ...string) string {
	s.t.Helper()
	var remarks strings.Builder
	cmd := s.command(topic, args...)
	cmd.Stderr = &remarks
	out, err := cmd.Output()
	require.NoError(s.t, err, "%s%s", out, &remarks)
	return string(out)
}

// listed is a line of "list --json".
type listed struct {
	At, State, Format, Group, Error, Stack, Key, Value string

	ErrorType          string `json:"error_type"`
	Attempts, Redrives int
	Damage             []string
	Time, Failed       time.Time
	Origin             struct {
		Topic     string
		Partition int32
		Offset    int64
		Time      time.Time
	}
}

func (s commandScene) letters(topic string) (letters []listed) {
	s.t.Helper()
	for line := range strings.Lines(s.dlq(topic, "list", "--json")) {
		var l listed
		require.NoError(s.t, json.Unmarshal([]byte(line), &l))
		letters = append(letters, l)
	}
	return letters
}

// size returns how many records a topic has had.
func (s *scene) size(topic string) (records int) {
	s.t.Helper()
	for _, end := range s.ends(topic) {
		records += int(end)
	}
	return records
}

func (s *scene) awaitSize(topic string, least int) {
	s.t.Helper()
	await(s.t, func() error {
		got := s.size(topic)
		return unless(got >= least, "%s has %d records, want %d", topic, got, least)
	})
}
