package compat_test

import (
	"os/exec"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// letter is what "mulligan dlq" prints of a letter with --json.
type letter struct {
	State, Format, Group, Error, Key, Value string

	MessageID          string `json:"message_id"`
	Attempts, Redrives int
	Damage             []string
	Origin             origin
	History            []struct{ Actions []action } // only from "show"
}

type origin struct {
	Topic  string
	Offset int64
}

type action struct{ Action, By, Note, To string }

// command returns "mulligan dlq" for the dead-letter topic, not yet started.
func (s *service) command(v version, args ...string) *exec.Cmd {
	args = slices.Concat([]string{"dlq"}, args, []string{"--json", "--brokers", brokers, "--topic", s.dlq})
	return exec.CommandContext(s.t.Context(), v.program("mulligan"), args...)
}

// run returns the output of a command that must succeed.
func (s *service) run(v version, args ...string) string {
	s.t.Helper()
	var remarks strings.Builder
	cmd := s.command(v, args...)
	cmd.Stderr = &remarks
	output, err := cmd.Output()
	require.NoError(s.t, err, "the %s command with %q printed:\n%s%s", v, args, output, &remarks)
	return string(output)
}

// act runs an action, and returns how many letters it was done to.
func (s *service) act(v version, args ...string) (done int) {
	s.t.Helper()
	type planOrResult struct {
		Warnings []string
		Done     int
	}
	for _, line := range decodeLines[planOrResult](s.t, s.run(v, append(args, "--yes")...)) {
		assert.NotContains(s.t, strings.Join(line.Warnings, "\n"), "journal", "the %s command cannot read all of the journal", v)
		done += line.Done
	}
	return done
}

// letters returns the letters in every state, oldest first.
func (s *service) letters(v version) []letter {
	s.t.Helper()
	return decodeLines[letter](s.t, s.run(v, "list", "--state", "all"))
}

func (s *service) states(v version) (states []string) {
	s.t.Helper()
	for _, l := range s.letters(v) {
		states = append(states, l.State)
	}
	return states
}

// actions returns all that was done with the message of the letter at a position.
func (s *service) actions(v version, at string) (actions []action) {
	s.t.Helper()
	for _, earlier := range decodeLines[letter](s.t, s.run(v, "show", at))[0].History {
		actions = append(actions, earlier.Actions...)
	}
	return actions
}
