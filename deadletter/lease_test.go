package deadletter_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
)

type ending struct {
	deadletter.Result
	err error
}

// launch plans req as another process on log, and runs it in the background.
func (s *scene) launch(log broker.Log, by string, req deadletter.Request) <-chan ending {
	other := *s
	other.open(log)
	plan, ended := other.plan(req), make(chan ending, 1)
	go func() {
		result, err := plan.Run(s.Context(), by, nil)
		ended <- ending{result, err}
	}()
	return ended
}

var redriveSlowly = deadletter.Request{Action: deadletter.Redrive, Rate: 1}

// link is one process's way to the broker. While it is cut, that process's writes
// stay in its writers.
type link struct {
	*memory.Broker
	journalPartition int // that its records go to

	mu     sync.Mutex
	cut    bool
	queued map[*linkWriter][]func()
}

func (s *scene) newLink() *link { return &link{Broker: s.b, queued: make(map[*linkWriter][]func())} }

func (l *link) setCut(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = cut
	for w := range l.queued {
		w.flush()
	}
}

type linkWriter struct {
	broker.PartitionWriter
	link *link
}

func (l *link) NewWriter(notify func(broker.Notice)) broker.Writer {
	return &linkWriter{l.Broker.NewWriter(notify).(broker.PartitionWriter), l}
}

func (w *linkWriter) flush() {
	for _, write := range w.link.queued[w] {
		write()
	}
	delete(w.link.queued, w)
}

func (w *linkWriter) Write(m broker.Message, r broker.Receipt) {
	w.WriteTo(w.link.journalPartition, m, r)
}

func (w *linkWriter) WriteTo(partition int, m broker.Message, r broker.Receipt) {
	w.link.mu.Lock()
	defer w.link.mu.Unlock()
	m = m.Clone()
	if w.link.queued[w] = append(w.link.queued[w], func() { w.PartitionWriter.WriteTo(partition, m, r) }); !w.link.cut {
		w.flush()
	}
}

func (w *linkWriter) Close() {
	w.PartitionWriter.Close()
	w.link.mu.Lock()
	w.flush() // a closed writer fails them
	w.link.mu.Unlock()
	w.PartitionWriter.Close()
}

func TestRedrivesThatStartTogetherSendEachLetterOnce(t *testing.T) {
	for seed := range uint64(40) {
		inScene(t, func(s *scene) {
			s.fill(70)
			s.b.CreateTopic("D.journal", 3)
			s.b.FailWrites(func(broker.Message) error { time.Sleep(rand.N(20 * time.Millisecond)); return nil })
			var runs []<-chan ending
			for i := range 4 {
				l := s.newLink()
				l.journalPartition = i * int(seed%2) % 3 // as when partitions were just added
				runs = append(runs, s.launch(l, fmt.Sprint("operator ", i), redriveAll))
			}
			done := 0
			for i, run := range runs {
				end := <-run
				if done += end.Done; end.err != nil {
					busy, ok := errors.AsType[*deadletter.BusyError](end.err)
					require.True(s, ok, end.err)
					assert.NotEqual(s, fmt.Sprint("operator ", i), busy.Holder.By)
				}
			}
			assert.Equal(s, 70, done)
			assert.Zero(s, s.assertAllArrived(70))
		})
	}
}

func TestEveryActionIsRefusedWhileAnotherRunsAndNamesIt(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(5)
		first := s.launch(s.b, "bob", deadletter.Request{Action: deadletter.Redrive, Rate: 0.01})
		time.Sleep(45 * time.Second) // with no entry, for longer than a lease
		for _, req := range []deadletter.Request{redriveAll, dismissAll, restoreRedriven} {
			var waitedFor string
			req.OnWait = func(h deadletter.Holder) { waitedFor = h.By }
			plan, began := s.plan(req), time.Now()
			assert.Contains(s, plan.Warnings[0], `the redrive that "bob" began`)
			result, err := plan.Run(s.Context(), "ana", nil)
			assert.EqualError(s, err, `the redrive that "bob" began at 2000-01-01 00:00:00 UTC is still running, so nothing was done; try again when it has ended`)
			assert.Zero(s, result)
			assert.Equal(s, "bob", waitedFor)
			assert.Less(s, time.Since(began), 3*time.Second)
		}
		assert.Equal(s, ending{Result: deadletter.Result{Done: 5}}, <-first)

		began := time.Now()
		assert.Equal(s, 5, s.do(restoreRedriven).Done)
		assert.Zero(s, time.Since(began), "a run that has ended blocks nobody")
	})
}

func TestTopicsThatShareAJournalDoNotBlockEachOther(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(10)
		s.b.Append("E", broker.Message{})
		first := s.launch(s.b, "bob", redriveSlowly)
		time.Sleep(time.Second)
		s.topic, _ = deadletter.New(s.b, deadletter.Config{Topic: "E", Journal: "D.journal"})
		assert.Equal(s, 1, s.do(dismissAll).Done)
		assert.Equal(s, ending{Result: deadletter.Result{Done: 10}}, <-first)
	})
}

func TestACrashedRunBlocksFor30SecondsWhateverItsClockSaid(t *testing.T) {
	for _, year := range []int{1990, 2050} {
		inScene(t, func(s *scene) {
			s.fill(3)
			s.journal(fmt.Sprintf(`{"version":1,"action":"redrive","by":"bob","time":"%d-01-01T00:00:00Z","topic":"D","run":"x","epoch":4,"lease":"claim"}`, year))
			began := time.Now()
			assert.Equal(s, 3, s.do(redriveAll).Done)
			assert.Equal(s, 30*time.Second, time.Since(began))
		})
	}
}

func TestWaitingForACrashedRunCanBeCancelled(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(3)
		s.journal(`{"version":1,"action":"redrive","by":"bob","topic":"D","run":"x","epoch":4,"lease":"claim"}`)
		ctx, cancel := context.WithTimeout(s.Context(), time.Second)
		defer cancel()
		_, err := s.plan(redriveAll).Run(ctx, "ana", nil)
		assert.ErrorIs(s, err, context.DeadlineExceeded)
		assert.Len(s, s.b.Messages("D.journal"), 1)
	})
}

func TestARunThatIsCutOffStopsBeforeAnotherTakesOver(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(100)
		l := s.newLink()
		first := s.launch(l, "bob", redriveSlowly)
		time.Sleep(10500 * time.Millisecond)
		l.setCut(true)
		second := s.launch(s.b, "ana", redriveSlowly)
		time.Sleep(31 * time.Second)
		l.setCut(false)

		assert.ErrorContains(s, (<-first).err, "lost its lease")
		assert.Equal(s, ending{Result: deadletter.Result{Done: 89}}, <-second)
		assert.Zero(s, s.assertAllArrived(100))
	})
}

func TestARunDropsItsQueuedCopiesWhenItsLeaseEnds(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(100)
		l := s.newLink()
		run := s.launch(l, "bob", redriveSlowly)
		time.Sleep(10500 * time.Millisecond)
		l.setCut(true)
		time.Sleep(20 * time.Second)
		l.setCut(false)

		assert.ErrorContains(s, (<-run).err, "lost its lease")
		assert.Len(s, s.b.Messages("T"), 11)
	})
}

func TestARunOutlastsAShortOutage(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(100)
		l := s.newLink()
		run := s.launch(l, "bob", redriveSlowly)
		for range 3 {
			time.Sleep(5 * time.Second)
			l.setCut(true)
			time.Sleep(17 * time.Second)
			l.setCut(false)
		}
		assert.Equal(s, ending{Result: deadletter.Result{Done: 100}}, <-run)
	})
}

// A machine can be frozen together with its clocks, and then no timer tells its run.
func TestARunStopsWhenItReadsThatAnotherHasTakenOver(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(100)
		run := s.launch(s.b, "bob", redriveSlowly)
		time.Sleep(10 * time.Second)
		s.journal(`{"version":1,"action":"dismiss","by":"ana","topic":"D","run":"x","epoch":2,"lease":"claim"}`)
		end := <-run
		assert.ErrorContains(s, end.err, `the dismiss that "ana" began`)
		assert.LessOrEqual(s, end.Done, 13)
	})
}

func TestTheLateEntryOfAReplacedRunDoesNotUndoItsSuccessors(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fillPartition(1000)
		const bob = `{"version":1,"action":"restore","by":"bob","topic":"D","run":"x","epoch":1,`
		s.journal(bob + `"lease":"claim"}`)
		s.do(deadletter.Request{Action: deadletter.Redrive, To: "T", Close: true})
		s.journal(bob + `"offsets":"0-4","newest":9999}`)

		assert.Equal(s, 5, s.count(deadletter.Redriven))
		assert.Len(s, s.plan(restoreRedriven).Warnings, 1, "it does not hold the lease again")
	})
}

func TestTheLastActionCountsWhenTheJournalIsGivenMorePartitions(t *testing.T) {
	s := newScene(t)
	s.fill(5)
	s.b.CreateTopic("D.journal", 2)
	l := s.newLink()
	s.open(l)
	l.journalPartition = 1
	s.do(dismissAll)
	l.journalPartition = 0
	s.do(deadletter.Request{Action: deadletter.Restore})
	s.reopen()
	assert.Equal(t, 5, s.count(deadletter.Open))
}
