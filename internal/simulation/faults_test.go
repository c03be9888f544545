package simulation

import (
	"testing/synctest"
	"time"

	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

// longestUnaware is how long an evicted member may go on before it notices.
const longestUnaware = 4 * time.Second

// fault is something that the script does to the world, or to one process.
type fault struct {
	name    string
	repeats bool // it may cause duplicates
	do      func(*process)
}

var commonFaults = []fault{
	{"kill", true, func(p *process) { p.kill("crashes from outside") }},
	{"shutdown", false, func(p *process) { p.shutDown() }},
	{"eviction", true, func(p *process) { p.sub.Load().evict(pick(p.script, 50*ms, time.Second, longestUnaware)) }},
	{"pause", false, (*process).pause},
	{"resumption", false, (*process).resume},
	{"round of releases", false, func(p *process) {
		p.release(func(m consumer.Unsettled) bool { return m.Position.Offset%3 != 2 }, pick(p.script, consumer.TryNow, consumer.NextStep))
	}},
	{"release of what is held", false, func(p *process) { p.release(isHeld, pick(p.script, consumer.TryNow, consumer.NextStep)) }},
	{"release just after a refusal", false, func(p *process) { p.releaseNextRefused() }},
	{"outage of the dependency", false, func(p *process) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.downUntil = time.Now().Add(pick(p.script, 500*ms, 5*time.Second))
	}},
	{"outage of a destination", true, func(p *process) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.unwritable[pick(p.script, "D", "D", "R", "N")] = time.Now().Add(pick(p.script, time.Second, 8*time.Second))
	}},
}

var queueFaults = append([]fault{{"cut of every connection", true, func(p *process) { p.broker.(*memory.Queues).Cut() }}}, commonFaults...)

var logFaults = append([]fault{
	{"rebalance", false, func(p *process) { p.broker.(*memory.Broker).Rebalance(group) }},
	{"change to a topic", true, func(p *process) {
		b := p.broker.(*memory.Broker)
		// Copies would fill a new topic before its old commits are replaced, which is
		// the loss that docs/guarantees.md owns up to.
		if !p.script.oneIn(3) || p.movesTo(mainTopic) {
			p.count("partitions added")
			spans, _ := b.Spans(p.wanted, mainTopic) // the topic is there
			b.CreateTopic(mainTopic, len(spans)+1)
			return
		}
		p.count("topics made anew")
		p.remade = true
		p.log.Add(history.Event{Kind: history.Remade, Topic: mainTopic})
		for _, m := range b.Messages(mainTopic) {
			p.log.Add(history.Event{Kind: history.Deleted, ID: record.ID(m)})
		}
		b.RemakeTopic(mainTopic)
	}},
}, commonFaults...)

// releaseNextRefused releases a blocked message while later ones of its lane may
// still be running.
func (w *world) releaseNextRefused() {
	select {
	case p := <-w.refusals:
		advance(0)
		p.release(isHeld, pick(w.script, consumer.TryNow, consumer.NextStep))
	case <-time.After(time.Second):
	}
}

func (w *world) disturb() {
	if w.Refusing {
		w.releaseNextRefused()
		synctest.Wait()
	}
	faults := logFaults
	if w.Queues {
		faults = queueFaults
	}
	f, p := pick(w.script, faults...), w.processes[w.script.IntN(w.Members)].Load()
	for w.Gentle && f.repeats {
		f = pick(w.script, faults...)
	}
	w.count("fault: " + f.name)
	w.log.Remark("fault: %s (%s)", f.name, p.name)
	f.do(p)
}
