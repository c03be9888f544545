package integration_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARedriveThatIsFrozenPastItsLeaseSendsNoMore(t *testing.T) {
	slow(t)
	const letters = 700
	s := newCommandScene(t)
	orders, dead := s.deadLetters(letters)
	frozen := s.begin(dead, "redrive", "--yes", "--rate", "2", "--by", "ana")
	s.awaitSize(orders, letters+2)
	require.NoError(t, frozen.Process.Signal(syscall.SIGSTOP))
	sent := s.size(orders)

	second := s.begin(dead, "redrive", "--yes", "--rate", "300", "--by", "bob")
	s.awaitSize(orders, sent+10)
	require.NoError(t, frozen.Process.Signal(syscall.SIGCONT))

	exit, printed := frozen.end()
	assert.Equal(t, 1, exit)
	assert.Regexp(t, `"bob" began at .* has taken over`, printed)
	exit, printed = second.end()
	assert.Zero(t, exit, printed)
	assert.Contains(t, printed, `Waiting for the redrive that "ana" began`)
	assert.Contains(t, []int{0, 1, 2}, s.size(orders)-2*letters, "only what was under way at the freeze is repeated")
}
