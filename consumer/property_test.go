package consumer_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

var seeds = flag.Uint64("seeds", 150, "how many random consumers to try")

// world is a random workload, and what has become of each message. A message's
// key names its lane, and its value begins with its number.
type world struct {
	t     *testing.T
	order consumer.Order

	mu       sync.Mutex
	random   *rand.Rand
	messages []fate
	lanes    map[string][]int // message numbers in order
	busy     map[string]bool
	failRate int // one in so many; 0 once the faults have stopped
}

type fate struct {
	poison  bool
	handled bool
	left    bool // its lane, by a move or a skip
	skipped bool
}

func numberOf(m broker.Message) int {
	text, _, _ := strings.Cut(string(m.Value), " ")
	return number([]byte(text))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// lane names what must not run beside m.
func (w *world) lane(m broker.Message) string {
	switch {
	case w.order == consumer.Unordered:
		return m.Position().String()
	case w.order == consumer.ByPartition && m.Topic == "T":
		return fmt.Sprint(m.Topic, m.Partition)
	}
	return fmt.Sprint(m.Topic, m.Partition, string(m.Key))
}

// begin checks that a call may start, and returns how long it takes.
func (w *world) begin(batch []broker.Message) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	inBatch := make(map[int]bool)
	for _, m := range batch {
		assert.False(w.t, w.busy[w.lane(m)], "%v runs beside another of its lane", m.Position())
		if due, err := time.Parse(time.RFC3339Nano, m.Headers.Get(broker.HeaderRetryAt)); err == nil {
			assert.False(w.t, time.Now().Before(due), "%v runs before it is due", m.Position())
		}
		for _, earlier := range w.lanes[w.lane(m)] {
			if f := w.messages[earlier]; earlier < numberOf(m) && !f.handled && !f.left && !inBatch[earlier] {
				assert.Failf(w.t, "out of order", "%v runs before message %d", m.Position(), earlier)
			}
		}
		inBatch[numberOf(m)] = true
	}
	for _, m := range batch {
		w.busy[w.lane(m)] = true
	}
	return pick(w.random, 0, 0, 0, time.Millisecond, 300*time.Millisecond)
}

func (w *world) handleBatch(_ context.Context, batch []broker.Message) error {
	time.Sleep(w.begin(batch))
	w.mu.Lock()
	defer w.mu.Unlock()
	var failed consumer.Failures
	var good []int
	var last error
	for _, m := range batch {
		delete(w.busy, w.lane(m))
		switch n := numberOf(m); {
		case w.messages[n].poison:
			last = pick(w.random, errB, errB, errorpolicy.Unrecoverable(errB))
			failed.Add(m, last)
		case w.failRate > 0 && w.random.IntN(w.failRate) == 0:
			last = pick(w.random, errA, errA, errA, errorpolicy.After(time.Second, errA), errorpolicy.Throttled(time.Second, errA))
			failed.Add(m, last)
		default:
			good = append(good, n)
		}
	}
	if last != nil && (len(batch) == 1 || w.random.IntN(2) == 0) {
		return last
	}
	if last != nil && w.random.IntN(2) == 0 {
		return failed.NothingDone()
	}
	for _, n := range good {
		w.messages[n].handled = true
	}
	return failed.OthersDone()
}

func (w *world) observe(ev consumer.Event) {
	if ev.Kind != consumer.Failed {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	f := &w.messages[numberOf(ev.Message)]
	f.left = f.left || ev.Decision.Action != errorpolicy.ActionRetry
	f.skipped = f.skipped || ev.Decision.Action == errorpolicy.ActionSkip
}

func (w *world) config() consumer.Config {
	r := w.random
	policies := []errorpolicy.Policy{
		pick(r, retry(1+r.IntN(3)), retry(2).Backoff(fixed(0)), retry(1).Backoff(fixed(20*time.Second)).Publish("N", notify)),
		move("R").MaxFailedAttempts(1 + r.IntN(2)).RetryAfter(fixed(pick(r, 0, 5*time.Second))).OutOfOrder(),
		pick[errorpolicy.Policy](r, move("D"), move("D").Publish("N", notify), skip(), skip().Publish("N", notify)),
	}
	cfg := config(func(ctx context.Context, m broker.Message) error { return w.handleBatch(ctx, []broker.Message{m}) }, policies[r.IntN(3):]...)
	cfg.Order, cfg.Concurrency, cfg.Observer = w.order, pick(r, 0, 1, 3), w.observe
	cfg.MaxBufferedBytes, cfg.LedgerBytes = pick(r, 0, 8<<10, 64<<10), pick(r, 0, 256)
	cfg.CrashGuard, cfg.RateLimit = r.IntN(4) == 0, pick(r, 0.0, 0, 200)
	if r.IntN(3) == 0 {
		cfg.Breaker = breakerOn(w.t)
	}
	if r.IntN(2) == 0 {
		cfg.Handler, cfg.Batch = nil, consumer.Batch{Handler: w.handleBatch, MaxMessages: pick(r, 1, 7, 100), UniqueKeys: r.IntN(3) == 0}
	}
	return cfg
}

// checkCommits fails if a commit has passed a message that is neither handled,
// nor copied to a later topic, nor skipped.
func (w *world) checkCommits(k *kit) {
	lastCopy, dead := make(map[int]broker.Position), make(map[int]bool)
	all := append(k.Broker.Messages("T"), k.Broker.Messages("R")...)
	for _, m := range all {
		lastCopy[numberOf(m)] = m.Position()
	}
	for _, m := range k.Broker.Messages("D") {
		dead[numberOf(m)] = true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for n, at := range lastCopy {
		if f := w.messages[n]; at.Offset < k.Committed(at.Topic, at.Partition) {
			assert.True(w.t, f.handled || f.skipped || dead[n], "message %d is lost at %v", n, at)
		}
	}
}

func TestRandomConsumersUnderRandomFaultsLoseNothingAndKeepOrder(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			script := rand.New(rand.NewPCG(seed, 1))
			w := &world{
				t: t, random: rand.New(rand.NewPCG(seed, 2)), order: consumer.Order(script.IntN(3)),
				lanes: make(map[string][]int), busy: make(map[string]bool), failRate: pick(script, 2, 10, 100),
			}
			var input []broker.Message
			keys := pick(script, 1, 5, 100)
			for n := range 150 {
				w.messages = append(w.messages, fate{poison: script.IntN(25) == 0})
				input = append(input, message(strconv.Itoa(script.IntN(keys)), fmt.Sprint(n, " ", strings.Repeat("x", script.IntN(500)))))
			}

			consumertest.Run(t, w.config(), func(t *testing.T, k *kit) {
				k.Broker.CreateTopic("T", 1+script.IntN(3))
				k.Consumer.Pause()
				k.Broker.Append("T", input...)
				for _, m := range k.Broker.Messages("T") {
					w.lanes[w.lane(m)] = append(w.lanes[w.lane(m)], numberOf(m))
				}
				k.Consumer.Resume()

				for range script.IntN(12) {
					k.Advance(pick(script, time.Millisecond, 400*time.Millisecond, 3*time.Second))
					w.checkCommits(k)
					pick(script, k.Rebalance, k.Restart, k.Crash, k.Consumer.Pause, k.Consumer.Resume,
						func() { k.FailWrites(pick(script, "R", "D", "N"), 8, errB) },
						func() { k.Consumer.Status() })()
				}
				w.mu.Lock()
				w.failRate = 0
				w.mu.Unlock()
				k.Consumer.Resume()
				k.Patience = time.Hour
				k.Settle()
				require.NoError(t, k.Err())
				w.checkCommits(k)
			})
		})
	}
}
