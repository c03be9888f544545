package integration_test

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A killed member holds its partitions until its session ends, so it is short.
func killable(t *testing.T) []string {
	t.Helper()
	slow(t)
	scripted(t, "PORT") // for its low minimum
	return []string{"-session", "1500ms"}
}

func TestSIGTERMLetsARunningCallFinishAndCommitsIt(t *testing.T) {
	slow(t)
	s := newSoloScene(t)
	orders := s.topic("orders", 1)
	s.send(orders, "m0", "m1")
	p := s.spawn(orders, "-hold", "m0", "-linger", "2s")
	p.log.await("holding")

	require.NoError(t, p.signal(syscall.SIGTERM))

	assert.Equal(t, []string{"m0"}, p.handled(), "the worker journals a call only if its context is live")
	s.assertCommit(orders, 1)
}

func TestAKillDoesNotLoseAHeldMessageBehindAFinishedOne(t *testing.T) {
	flags := append(killable(t), "-order", "key")
	s := newSoloScene(t)
	orders := s.topic("orders", 1)
	s.produce(orders, kgo.KeyStringRecord("a", "m0"), kgo.KeyStringRecord("b", "m1"), kgo.KeyStringRecord("a", "m2"))
	p := s.spawn(orders, append(flags, "-hold", "m1")...)
	p.awaitHandled(2)
	s.awaitCommit(orders, 1)

	p.kill()
	s.assertCommit(orders, 1)
	next := s.spawn(orders, flags...)
	s.awaitCommit(orders, 3)

	assert.Equal(t, []string{"m0", "m2"}, p.handled())
	assert.Contains(t, next.handled(), "m1")
}

func TestTwentyKillsLoseNothing(t *testing.T) {
	const total, kills, partitions = 100_000, 20, 4
	flags := killable(t)
	s := newSoloScene(t)
	orders, later, dead := s.topic("orders", partitions), s.topic("later", 2), s.topic("dead", 2)
	records := numbered(0, total, partitions)
	var good, bad []string
	for i, r := range records {
		r.Key = fmt.Append(nil, i%1000)
		if i%100 == i/100%100 {
			r.Value = append([]byte("bad "), r.Value...)
			bad = append(bad, string(r.Value))
		} else {
			good = append(good, string(r.Value))
		}
	}
	s.produce(orders, records...)
	// Each order in turn, at a pace that leaves work for every process.
	paces := [][]string{{"-order", "partition", "-work", "50us"}, {"-order", "key", "-work", "5ms"}, {"-order", "none", "-work", "5ms"}}
	flags = append(flags, "-retry", later, "-dead", dead)

	var handled []string
	for i := range kills {
		p := s.spawn(orders, slices.Concat(flags, paces[i%len(paces)])...)
		p.awaitHandled(2000 + rand.IntN(2000))
		p.kill()
		handled = append(handled, p.handled()...)
	}
	require.NotEmpty(t, missing(good, handled), "every kill came with work left")
	require.Positive(t, s.committed(orders), "the killed processes committed")
	last := s.spawn(orders, flags...)
	s.awaitNoLag(orders, later)
	require.NoError(t, last.signal(syscall.SIGTERM))

	handled = append(handled, last.handled()...)
	letters := values(s.read(dead))
	assert.Empty(t, missing(good, handled), "not handled")
	assert.Empty(t, missing(bad, letters), "not dead-lettered")
	assert.Empty(t, missing(letters, bad), "dead-lettered although good")
	t.Logf("%d handled twice or more, %d dead letters repeated", len(handled)-len(good), len(letters)-len(bad))
}

func TestTheDemoAddsUpOnTheClusterAndLeavesNothing(t *testing.T) {
	slow(t)
	s := newSoloScene(t)
	mulligan := program(t, "../cmd/mulligan")
	leftovers := func() []string {
		topics, err := s.admin.ListTopics(s.ctx())
		require.NoError(t, err)
		groups, err := s.admin.ListGroups(s.ctx())
		require.NoError(t, err)
		return slices.DeleteFunc(append(topics.Names(), groups.Groups()...), func(name string) bool {
			return !strings.HasPrefix(name, "mulligan-demo-")
		})
	}
	before, began := leftovers(), time.Now()

	out, err := exec.CommandContext(t.Context(), mulligan, "demo", "--brokers", strings.Join(cluster.brokers, ",")).CombinedOutput()

	require.NoError(t, err, "%s", out)
	t.Log("it took", time.Since(began))
	assert.Less(t, time.Since(began), 15*time.Second)
	assert.Contains(t, string(out), "All 1000 orders are accounted for.")
	await(t, func() error {
		left := missing(leftovers(), before)
		return unless(len(left) == 0, "left behind: %v", left)
	})
}
