package integration_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/consumer"
)

const guardedTotal = 10_000

// guarded is a backlog on four partitions, and the workers that have had a go at it.
type guarded struct {
	*scene
	built, orders, dead string
	flags               []string
	workers             []keyWorker
}

func newGuarded(t *testing.T, built string) *guarded {
	t.Helper()
	g := &guarded{flags: killable(t), built: built}
	g.scene = newScene(t)
	g.orders, g.dead = g.topic("orders", 4), g.topic("dead", 1)
	g.flags = append(g.flags, "-dead", g.dead)
	g.produce(g.orders, serials(0, guardedTotal, 1000, 4)...)
	return g
}

func (g *guarded) restart(flags ...string) keyWorker {
	g.t.Helper()
	w := g.spawnKeyWorker(g.built, g.orders, append(flags, g.flags...)...)
	g.workers = append(g.workers, w)
	return w
}

// finishes waits until a worker has ended by itself, or the group has no lag. Going one
// message at a time can outlast the patience of a single wait.
func (g *guarded) finishes(running ...keyWorker) bool {
	g.t.Helper()
	awaitCount(g.t, guardedTotal, func() (committed int) {
		if slices.ContainsFunc(running, keyWorker.ended) {
			return guardedTotal
		}
		commits, _ := g.commits() // it is asked again
		for _, commit := range commits[g.orders] {
			committed += int(max(commit.At, 0))
		}
		return committed
	})
	return !slices.ContainsFunc(running, keyWorker.ended)
}

func TestTheMessageThatKillsTheProcessIsDeadLetteredAndNoOther(t *testing.T) {
	const fatal, mostRestarts = 5003, 6
	slow(t)
	built := program(t, "./keyworker")
	t.Parallel()
	for name, members := range map[string]int{"alone": 1, "with a second member": 2} {
		t.Run(name, func(t *testing.T) {
			g := newGuarded(t, built)
			running, restarts := make([]keyWorker, members), 0
			for i := range running {
				running[i] = g.restart("-fatal", serial(fatal))
			}
			for !g.finishes(running...) {
				for i, w := range running {
					if w.ended() {
						require.Equal(t, 42, w.cmd.ProcessState.ExitCode())
						restarts++
						running[i] = g.restart("-fatal", serial(fatal))
					}
				}
				require.LessOrEqual(t, restarts, mostRestarts)
			}

			letter := g.only(g.dead)
			assert.Equal(t, serial(fatal), string(letter.Value))
			assert.Contains(t, header(letter, "x-failure-reason"), consumer.ErrCrashed.Error())
			absent, repeated := audit(guardedTotal, numbers(g.workers...))
			assert.Equal(t, []int{fatal}, absent)
			t.Logf("%d restarts; %d calls repeated", restarts, len(repeated))
		})
	}
}

func TestTenKillsDuringDifferentMessagesDeadLetterNothing(t *testing.T) {
	slow(t)
	g := newGuarded(t, program(t, "./keyworker"))
	var struck []string
	careful := 0
	for range 10 {
		w := g.restart("-hang", "900", "-spare", strings.Join(struck, ","))
		awaitCount(t, 899, w.count)
		w.log.await("hanging")
		w.kill()
		for _, line := range w.log.lines("hanging") {
			_, number, _ := strings.Cut(strings.TrimSpace(line), "number=")
			struck = append(struck, number)
		}
		careful += min(1, len(w.log.lines("going one message at a time")))
	}
	require.True(t, g.finishes(g.restart()))

	letters := g.read(g.dead)
	assert.Empty(t, values(letters))
	absent, _ := audit(guardedTotal, numbers(g.workers...))
	assert.Empty(t, absent)
	assert.GreaterOrEqual(t, careful, 8, "all but the first two went one message at a time")
	t.Logf("10 kills, %d of them during a noted message: %d dead letters", careful, len(letters))
}
