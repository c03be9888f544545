package compat_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// deadLetters has a worker dead-letter the values, and starts one that handles
// them when they come back.
func (s *service) deadLetters(v version, values ...string) *worker {
	s.t.Helper()
	s.send(s.orders, values...)
	s.start(v, "-reject", ".").finish()
	w := s.start(v)
	s.awaitMember(s.group)
	return w
}

func TestTheJournalKeepsEachLettersState(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		w := s.deadLetters(writer, "a", "b", "c", "d", "e", "f")
		require.Equal(t, 3, s.act(writer, "redrive", "--at", "0/0-1,0/3"))
		require.Equal(t, 2, s.act(writer, "dismiss", "--at", "0/2,0/4", "--by", "ana", "--note", "a test order"))
		require.Equal(t, 1, s.act(writer, "restore", "--at", "0/4", "--by", "bo"))

		assert.Equal(t, []string{"redriven", "redriven", "dismissed", "redriven", "open", "open"}, s.states(reader))
		assert.Equal(t, []action{{Action: "dismiss", By: "ana", Note: "a test order"}, {Action: "restore", By: "bo"}}, s.actions(reader, "0/4"))

		// The reader goes on in the same journal.
		assert.Equal(t, 1, s.act(reader, "restore", "--at", "0/2"))
		assert.Equal(t, 3, s.act(reader, "redrive"))
		assert.Equal(t, 0, s.act(writer, "redrive"))
		assert.Equal(t, []string{"a", "b", "d", "c", "e", "f"}, handled(w.finish()))
	})
}

func TestARedrivenLetterThatWasRestoredIsOpen(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		w := s.deadLetters(writer, "a", "b")
		require.Equal(t, 2, s.act(writer, "redrive"))
		require.Equal(t, 1, s.act(current, "restore", "--at", "0/1", "--state", "redriven"))

		assert.Equal(t, []string{"redriven", "open"}, s.states(reader))
		assert.Equal(t, 1, s.act(reader, "redrive"))
		assert.Equal(t, []string{"a", "b", "b"}, handled(w.finish()))
		assert.Equal(t, []string{"redriven", "redriven"}, s.states(writer))
	})
}

// A run of the working tree that is killed leaves its lease in the journal.
func TestARedriveThatWasKilledIsFinishedByTheOtherVersion(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		values := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
		w := s.deadLetters(writer, values...)
		slow := s.command(writer, "redrive", "--yes", "--rate", "1")
		require.NoError(t, slow.Start())
		w.awaitCalls(2)
		require.NoError(t, slow.Process.Kill())
		require.ErrorContains(t, slow.Wait(), "killed")

		assert.Less(t, s.act(reader, "redrive"), len(values), "the journal has at least the first letter")

		assert.Subset(t, handled(w.finish()), values)
		assert.Equal(t, slices.Repeat([]string{"redriven"}, len(values)), s.states(writer))
	})
}
