package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

// patience is how long the consumers get to finish once the faults have stopped.
const patience = 20 * time.Minute

// store is what the two memory brokers have in common.
type store interface {
	broker.Broker
	Append(topic string, messages ...broker.Message)
	Messages(topic string) []broker.Message
	FailWrites(func(broker.Message) error)
}

// world is the run of one seed.
type world struct {
	*plan
	seed          uint64
	log           history.Log
	broker, other store
	processes     []atomic.Pointer[process] // by member

	// The driver's own.
	script   dice
	produced int
	remade   bool

	releasing sync.Mutex    // held until a release has been observed
	refusals  chan *process // that has just reported one, if the driver is waiting for that

	mu         sync.Mutex
	luck       dice
	natures    []nature // by message
	calm       bool     // the faults have stopped
	calmSince  time.Time
	downUntil  time.Time
	unwritable map[string]time.Time
	counts     map[string]int
	err        error
}

func newWorld(seed uint64) *world {
	w := &world{plan: newPlan(seed), seed: seed, script: roll(seed, 1), luck: roll(seed, 2), unwritable: make(map[string]time.Time), counts: make(map[string]int)}
	w.processes, w.natures = make([]atomic.Pointer[process], w.Members), make([]nature, w.Messages)
	return w
}

// check fails the seed if err is not nil.
func (w *world) check(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = errors.Join(w.err, err)
}

func (w *world) count(what string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[what]++
}

// strikes reports whether a fault that comes one time in n comes now.
func (w *world) strikes(n int, what string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.calm || !w.luck.oneIn(n) {
		return false
	}
	w.counts[what]++
	return true
}

func (w *world) draw(choices ...time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return pick(w.luck, choices...)
}

func (w *world) isCalm() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calm
}

// advance returns when d has passed and every goroutine is waiting.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// run needs a synctest bubble.
func (w *world) run() {
	w.setUp()
	ctx, stop := context.WithCancel(context.Background())
	var members sync.WaitGroup
	w.produce(w.script.IntN(w.Messages + 1))
	for member := range w.Members {
		members.Go(func() { w.supervise(ctx, member) })
		synctest.Wait()
	}
	for range w.Faults {
		advance(pick(w.script, 0, ms, 30*ms, 300*ms, time.Second, 2500*ms))
		w.disturb()
		if synctest.Wait(); !w.remade && w.script.oneIn(2) {
			w.produce(w.script.IntN(w.Messages - w.produced + 1))
		}
	}
	if !w.remade {
		w.produce(w.Messages - w.produced)
	}
	advance(pick(w.script, ms, time.Second, 3*time.Second))

	w.mu.Lock()
	w.calm, w.calmSince = true, time.Now()
	w.mu.Unlock()
	w.log.Remark("the faults stop")
	for i := range w.processes {
		w.processes[i].Load().resume()
	}
	if w.finish() && w.remade {
		// A log that outgrows the old commit before that is replaced is a loss that
		// docs/guarantees.md owns up to, and an evicted member replaces nothing.
		advance(longestUnaware + 2*w.Commits + time.Second)
		w.produce(w.Messages - w.produced)
		w.finish()
	}
	stop()
	members.Wait()
	time.Sleep(time.Minute) // for calls that ignore their cancellation
}

func (w *world) setUp() {
	w.refusals = make(chan *process)
	w.broker, w.other = &memory.Queues{Window: w.Window, InOrder: w.AcksInOrder}, memory.New()
	if !w.Queues {
		b := memory.New()
		for _, topic := range slices.Concat(w.topics()) {
			b.CreateTopic(topic, w.Partitions)
		}
		w.broker, w.other = b, new(memory.Queues)
	}
	w.broker.FailWrites(w.writeFault(w.broker))
	w.other.FailWrites(w.writeFault(w.other))
}

func (w *world) produce(n int) {
	d := w.script
	sources, retries := w.topics()
	for range n {
		m := broker.Message{Topic: pick(d, sources...), Value: fmt.Append(nil, w.produced, " ", strings.Repeat("x", d.IntN(w.Padding)))}
		if !d.oneIn(8) {
			m.Key = fmt.Append(nil, pick(d, 0, d.IntN(w.Keys), d.IntN(w.Keys), d.IntN(w.Keys)))
		}
		if d.oneIn(30) {
			m.Topic = pick(d, slices.Concat(sources, retries)...)
			w.broker.Append(m.Topic, foreignCopy(m))
		}
		n := w.newNature(d)
		w.mu.Lock()
		w.natures[w.produced] = n
		w.mu.Unlock()
		w.produced++
		w.broker.Append(m.Topic, m)
	}
}

func foreignCopy(m broker.Message) broker.Message {
	m.Value = []byte("not ours")
	m.Headers = m.Headers.With(broker.HeaderMovedTo, []byte(m.Topic)).With(broker.HeaderRetryGroup, []byte("another")).
		With(broker.HeaderMovedChecksum, fmt.Appendf(nil, "%016x", m.Checksum()))
	return m
}

// finish plays the operator until nothing is left, and reports whether that came.
func (w *world) finish() bool {
	deadline := time.Now().Add(patience)
	for {
		advance(time.Second)
		left := w.left()
		if left == "" {
			return true
		}
		if time.Now().After(deadline) {
			w.check(fmt.Errorf(`broken rule "end": %v after the last fault, %s`, patience, left))
			return false
		}
		for i := range w.processes {
			w.processes[i].Load().release(isHeld, pick(w.script, consumer.NextStep, consumer.NextStep, consumer.TryNow), consumer.TryNow)
		}
	}
}

func isHeld(m consumer.Unsettled) bool { return m.Activity == consumer.Held }

// left describes something that is not finished, or returns "".
func (w *world) left() string {
	for i := range w.processes {
		p := w.processes[i].Load()
		s := p.consumer.Status()
		if s.Phase != consumer.Consuming || s.BufferedBytes != 0 || slices.ContainsFunc(s.Partitions, func(p consumer.PartitionStatus) bool {
			return p.Lag != 0 || p.Running+p.Waiting+p.Queued > 0 || p.Backlogged
		}) {
			return fmt.Sprintf("%s is at %+v", p.name, s)
		}
	}
	for _, topic := range slices.Concat(w.topics()) {
		if b, ok := w.broker.(*memory.Broker); ok && b.Lag(group, topic) > 0 || !ok && len(w.broker.Messages(topic)) > 0 {
			return "the broker still has messages in " + topic
		}
	}
	return ""
}

// stored reports whether topic has a letter of this message that names its origin,
// or that had no room for that.
func (w *world) stored(topic string, id int) bool {
	b := w.broker
	topic, away := strings.CutPrefix(topic, via+":")
	if away {
		b = w.other
	}
	sources, retries := w.topics()
	return slices.ContainsFunc(b.Messages(topic), func(m broker.Message) bool {
		return record.ID(m) == id && (slices.Contains(slices.Concat(sources, retries), m.Origin().Topic) || w.natures[id].noRoomForOrigin)
	})
}
