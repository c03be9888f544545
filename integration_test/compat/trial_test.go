package compat_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATrialStaysOpenAfterARollback(t *testing.T) {
	s := newService(t)
	w := s.deadLetters(current, "a", "b", "c")
	require.Equal(t, 2, s.act(current, "redrive", "--to", s.createTopic("trial"), "--limit", "2"))

	assert.Equal(t, []string{"open", "open", "open"}, s.states(released))
	assert.NotContains(t, s.run(released, "redrive", "--dry-run"), "cannot be read")
	assert.Equal(t, 3, s.act(released, "redrive"))
	assert.Equal(t, []string{"a", "b", "c"}, handled(w.finish()))
}

func TestATrialOfTheReleaseCanBeReopened(t *testing.T) {
	s := newService(t)
	w := s.deadLetters(released, "a", "b", "c")
	require.Equal(t, 2, s.act(released, "redrive", "--to", s.createTopic("trial"), "--limit", "2"))

	assert.Equal(t, 2, s.act(current, "restore", "--state", "redriven"))
	assert.Equal(t, []string{"open", "open", "open"}, s.states(released))
	assert.Equal(t, 3, s.act(current, "redrive"))
	assert.Equal(t, []string{"a", "b", "c"}, handled(w.finish()))
}
