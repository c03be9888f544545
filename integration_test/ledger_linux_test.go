package integration_test

import (
	"bytes"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// The name puts it among the tests that CI runs without the race detector.
func TestABacklogOfAMillionFlowsPastItsStuckKeys(t *testing.T) {
	const (
		total, keys, stuckKeys = 1_000_000, 10_000, 100
		free                   = total - total/keys*stuckKeys
		concurrency            = 64
	)
	shortSession := killable(t)
	built := program(t, "./keyworker")
	source := newSoloScene(t)
	orders := source.topic("orders", 1)
	producer := source.newClient(kgo.ProducerBatchCompression(kgo.SnappyCompression()), kgo.ProducerLinger(10*time.Millisecond))
	padding := bytes.Repeat([]byte{' '}, 500)
	for from := 0; from < total; from += 50_000 {
		records := serials(from, from+50_000, keys, 1)
		for _, r := range records {
			r.Value = append(r.Value, padding...)
		}
		source.produceWith(producer, orders, records...)
	}

	var ofStuckKeys []int
	for n := range total {
		if n%keys < stuckKeys {
			ofStuckKeys = append(ofStuckKeys, n)
		}
	}
	spawn := func(s *scene, flags ...string) keyWorker {
		return s.spawnKeyWorker(built, orders, append(flags, "-stuck", fmt.Sprint(stuckKeys))...)
	}
	// A worker that is to be interrupted goes slowly enough to leave work.
	unhurried := []string{"-rate", "50000"}

	t.Run("a clean restart repeats nothing, and the keys recover in order", func(t *testing.T) {
		s := newSoloScene(t)
		first := spawn(s)
		awaitCount(t, free, first.count)
		peak := first.figure("status", "VmHWM") << 10
		first.stop()
		assertOnceEach(t, total, numbers(first), ofStuckKeys)
		assert.Less(t, peak, int(200e6))
		s.assertCommit(orders, 0)
		t.Logf("%d handled with at most %d MB resident; the ledger has %d bytes", first.count(), peak/1e6, len(s.ledger(orders)))

		read := func(w keyWorker) int { return w.figure("io", "rchar") }
		second := spawn(s)
		second.log.await("the key is stuck")
		second.awaitSated()
		t.Logf("after a clean restart it read %d MB, and handled %d again", read(second)/1e6, second.count())
		require.NoError(t, second.cmd.Process.Signal(syscall.SIGHUP))
		s.awaitCommit(orders, total)
		second.stop()

		assertOnceEach(t, total, numbers(first, second))
		assertKeysInOrder(t, keys, numbers(first, second))
		assert.Empty(t, s.ledger(orders))
	})

	t.Run("SIGKILL repeats only the last commit interval", func(t *testing.T) {
		s := newSoloScene(t)
		killed := spawn(s, slices.Concat(shortSession, unhurried)...)
		awaitCount(t, 100_000, killed.count)
		await(t, func() error { return unless(len(killed.intervals()) > 5, "too few commits") })
		killed.kill()
		require.Less(t, killed.count(), free, "the kill came with work left")
		next := s.spawnKeyWorker(built, orders)
		awaitCount(t, total-killed.count(), next.count)
		s.awaitCommit(orders, total)
		next.stop()

		absent, repeated := audit(total, numbers(killed, next))
		assert.Zero(t, len(absent), "not handled") //nolint:testifylint // Empty would print a million
		// The last commit tells of a moment after the one before it was confirmed,
		// when each worker may have had a message in the journal and not yet settled.
		intervals := killed.intervals()
		recent := slices.Concat(intervals[len(intervals)-2:]...)
		slices.Sort(recent)
		older := slices.DeleteFunc(slices.Clone(repeated), func(n int) bool {
			_, found := slices.BinarySearch(recent, n)
			return found
		})
		assert.LessOrEqual(t, len(older), concurrency)
		t.Logf("killed after %d: %d repeated, with %d handled since the last commit was confirmed",
			killed.count(), len(repeated), len(intervals[len(intervals)-1]))
	})

	t.Run("rebalances repeat nothing", func(t *testing.T) {
		const handovers = 5
		s := newSoloScene(t)
		workers := []keyWorker{spawn(s, unhurried...)}
		count := func() (n int) {
			for _, w := range workers {
				n += w.count()
			}
			return n
		}
		for i := range handovers {
			awaitCount(t, count()+20_000, count)
			if i == handovers-1 {
				require.Less(t, count(), free, "every rebalance came with work left")
				workers = append(workers, spawn(s))
			} else {
				workers = append(workers, spawn(s, unhurried...))
			}
			s.awaitMembers(2)
			workers[i].stop()
		}
		awaitCount(t, free, count)
		s.assertCommit(orders, 0)
		last := workers[handovers]
		require.NoError(t, last.cmd.Process.Signal(syscall.SIGHUP))
		s.awaitCommit(orders, total)
		last.stop()

		assertOnceEach(t, total, numbers(workers...))
		assertKeysInOrder(t, keys, numbers(last))
		t.Logf("%d handled again over %d rebalances", count()-total, 2*handovers)
	})
}
