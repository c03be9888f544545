package compat_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALetterIsListedAndRedrivenToItsGroupAlone(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		ids := s.send(s.orders, "ana:sound", "bo:failing")
		s.start(writer, "-fail", "failing").finish()

		assert.Equal(t, []letter{{
			State: "open", Format: "mulligan", Group: s.group, Error: "the gateway is down", Key: "bo", Value: "bo:failing",
			MessageID: ids[1], Attempts: 4, Damage: []string{}, Origin: origin{s.orders, 1},
		}}, s.letters(reader))

		// The workers are of the writer's version, so they read what the other stored.
		own, other := s.start(writer), s.startIn(s.name+".audit", writer)
		s.awaitMember(s.group)
		assert.Equal(t, 1, s.act(reader, "redrive"))

		calls := own.finish()
		require.Len(t, calls, 1)
		assert.Equal(t, call{
			Route: "orders", Topic: s.orders, Key: "bo", Value: "bo:failing", Tenant: "acme",
			Identity: ids[1], Attempt: 1, Time: calls[0].Time, Handled: true,
		}, calls[0])
		assert.Equal(t, []string{"ana:sound", "bo:failing"}, handled(other.finish()), "the other group passes over the copy")
	})
}

func TestAMessageThatFailsAfterARedriveKeepsItsHistory(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		ids := s.send(s.orders, "order")
		s.start(writer, "-reject", ".").finish()
		w := s.start(reader, "-reject", ".")
		s.awaitMember(s.group)
		require.Equal(t, 1, s.act(writer, "redrive", "--by", "ana"))
		w.finish()

		for _, v := range []version{writer, reader} {
			letters := s.letters(v)
			require.Len(t, letters, 2)
			assert.Equal(t, letter{
				State: "open", Format: "mulligan", Group: s.group, Error: "the card was declined", Value: "order",
				MessageID: ids[0], Attempts: 1, Redrives: 1, Damage: []string{}, Origin: origin{s.orders, 0},
			}, letters[1], v)
			assert.Equal(t, []action{{Action: "redrive", By: "ana"}}, s.actions(v, "0/1"), v)
		}
	})
}

func TestATransformedLetterKeepsItsMarkThroughTheRelease(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		ids := s.send(s.orders, "secret")
		s.start(writer, "-reject", ".", "-mask").finish()

		// The release neither writes the mark nor reads it, so nothing is refused here.
		w := s.start(reader, "-reject", ".")
		s.awaitMember(s.group)
		require.Equal(t, 1, s.act(reader, "redrive"))
		w.finish()

		letters := s.letters(reader)
		require.Len(t, letters, 2)
		for i, got := range letters {
			assert.Equal(t, letter{
				State: []string{"redriven", "open"}[i], Format: "mulligan", Group: s.group, Error: "the card was declined", Value: "****",
				MessageID: ids[0], Attempts: 1, Redrives: i, Damage: []string{}, Origin: origin{s.orders, 0},
			}, got)
		}
		if writer == current {
			output, err := s.command(current, "redrive", "--yes").CombinedOutput()
			assert.EqualError(t, err, "exit status 4", "the second letter must be refused:\n%s", output)
			assert.Contains(t, strings.ToLower(string(output)), "transform")
		}
	})
}
