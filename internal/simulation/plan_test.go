package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/internal/history"
)

const (
	ms    = time.Millisecond
	group = "g"

	// The first route reads T and perhaps S, and the second U. The topics that begin
	// with R are for retries, D for dead letters and N for notifications.
	mainTopic = "T"
	via       = "other"
)

type dice struct{ *rand.Rand }

func roll(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

// oneIn is never true for 0.
func (d dice) oneIn(n int) bool { return n > 0 && d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// plan is what a seed settles before anything runs. Its rates are one in so many.
type plan struct {
	history.Spec
	batches []consumer.Batch // by route; with no MaxMessages it has a plain handler

	Members, Partitions, Keys, Padding int

	Queues, AcksInOrder bool
	Window              int

	Buffer, Ledger, MetadataLimit int
	Timeout, Drain, Commits       time.Duration
	Rate                          float64
	Watched, Logged               bool

	Failures, Poison, Killers, Slow    int
	BadWrites, BadCommits, SlowFetches int
	BadHooks, Fatal                    int
	Faults                             int

	// Faults of one message. Those that end with the others go on for Lingers more.
	BadFilters, Oversized int
	Lingers               time.Duration
	Refusing              bool // most copies are refused, and the operator is quick to release them

	// Gentle keeps out of every window for duplicates, so that there must be none.
	Gentle bool
}

func newPlan(seed uint64) *plan {
	d := roll(seed, 0)
	p := &plan{
		Members: pick(d, 1, 1, 2, 3), Partitions: pick(d, 1, 1, 2, 4), Keys: pick(d, 1, 3, 10, 1000), Padding: pick(d, 1, 1, 200, 1500),
		Buffer: pick(d, 0, 0, 4<<10, 16<<10, 64<<10), Ledger: pick(d, 0, 256), MetadataLimit: pick(d, 256, 4096),
		// No call lasts exactly as long as its timeout, when it would be late or not by chance.
		Timeout: pick(d, 0, 0, 250*ms+1), Drain: pick(d, 100*ms, time.Second, 5*time.Second), Commits: pick(d, 200*ms, time.Second, 3*time.Second),
		Rate: pick(d, 0.0, 0, 0, 0, 100), Watched: d.oneIn(6), Logged: d.oneIn(20),
		Failures: pick(d, 0, 2, 4, 10, 30), Poison: pick(d, 0, 4, 10, 30), Slow: pick(d, 0, 2, 10),
		BadWrites: pick(d, 0, 3, 10), BadCommits: pick(d, 0, 0, 3, 10), SlowFetches: pick(d, 0, 0, 3),
		BadHooks: pick(d, 0, 0, 4), Fatal: pick(d, 0, 0, 0, 10), Faults: d.IntN(20),
	}
	p.Order, p.Concurrency, p.Breaker = history.Order(d.IntN(3)), pick(d, 0, 0, 1, 2, 5), d.oneIn(4)
	p.Messages = 5 + d.IntN(80)
	if p.Queues = d.oneIn(3); p.Queues {
		p.AcksInOrder, p.Window = d.oneIn(2), pick(d, 0, 1, 4, 20)
	} else {
		p.CrashGuard = d.oneIn(4)
	}

	topics := [][]string{pick(d, []string{mainTopic}, []string{mainTopic}, []string{mainTopic, "S"})}
	if d.oneIn(3) {
		topics = append(topics, []string{"U"})
	}
	for i := range topics {
		route := history.Route{Topics: topics[i], Chain: newChain(d, topics[i:])}
		var batch consumer.Batch
		if d.oneIn(3) {
			batch = consumer.Batch{MaxMessages: pick(d, 1, 4, 50), MaxBytes: pick(d, 0, 0, 2000), MaxWait: pick(d, ms, 300*ms), UniqueKeys: d.oneIn(3)}
			route.RetryWhole = pick(d, 0, history.C)
		}
		p.Routes, p.batches = append(p.Routes, route), append(p.batches, batch)
	}
	if d.oneIn(20) { // so many keys are stuck that a ledger overflows
		p.Messages, p.Padding, p.Partitions, p.Keys, p.Poison = 300, 1, 1, 1000, 3
		first := &p.Routes[0]
		first.Chain = slices.Insert(first.Chain, 0, history.Step{Action: history.Retry, Limit: 1, Wait: 4 * time.Second, MaxWait: 4 * time.Second})
		if p.Order == history.ByPartition || p.Queues {
			p.Poison = 30 // each would be waited out in turn
		}
	}
	p.BadFilters, p.Oversized, p.Lingers = pick(d, 0, 0, 0, 6), pick(d, 0, 1, 2, 6), pick(d, 0, 5*time.Second)
	if p.Refusing = d.oneIn(10) && p.Messages < 300; p.Refusing {
		p.refuseInLongLanes(d)
	}
	switch {
	case d.oneIn(8):
		p.soften()
		p.Oversized = 0 // a refused write allows duplicates
	case d.oneIn(12):
		p.soften()
	case p.CrashGuard && p.ends():
		p.Killers = pick(d, 0, p.Messages, p.Messages/2)
	}
	return p
}

// refuseInLongLanes has copies for a retry topic refused while later messages of
// their lane run, with a Retry for a release to lead to.
func (p *plan) refuseInLongLanes(d dice) {
	p.Oversized, p.Failures, p.Slow, p.Keys, p.BadHooks = 1, pick(d, 2, 4), 2, pick(d, 1, 3), pick(d, 0, 2)
	first := &p.Routes[0]
	first.Chain = slices.Insert(first.Chain, 0,
		history.Step{Action: history.MoveToRetry, Topic: "R", Limit: 1, Wait: 300 * ms, MaxWait: 300 * ms},
		history.Step{Action: history.Retry, Limit: 1},
	)
}

func (p *plan) soften() {
	p.Gentle, p.AcksInOrder, p.Drain = true, false, 5*time.Second
	p.BadWrites, p.BadCommits, p.Fatal, p.Ledger, p.MetadataLimit = 0, 0, 0, 0, 4096
	for _, r := range p.Routes {
		for i, s := range r.Chain {
			if s.Action == history.Skip && s.Publish == nil {
				r.Chain[i].Publish = []string{"N"} // or the history cannot tell if a drain came just before it
			}
		}
	}
}

// newChain draws the chain of the first of these routes.
func newChain(d dice, routes [][]string) (chain []history.Step) {
	for range d.IntN(4) {
		s := history.Step{Action: pick(d, history.Retry, history.Retry, history.Retry, history.MoveToRetry, history.MoveToRetry, history.Move, history.Skip, history.Hold, history.Stop)}
		s.ApplyTo = pick(d, 0, 0, 0, history.A, history.A|history.B, history.B|history.C, history.Panic|history.Goexit|history.Late|history.Crashed)
		s.Exclude, s.FromAttempt = pick(d, 0, 0, 0, 0, history.B, history.Late), pick(d, 0, 0, 0, 0, 2)
		s.Backoff, s.Wait = history.Backoff(d.IntN(3)), pick(d, 10*ms, 300*ms, 2*time.Second)
		if s.MaxWait = 3 * s.Wait; s.Backoff == history.Fixed && d.oneIn(2) {
			s.Wait = 0
		}
		switch s.Action {
		case history.Retry:
			s.Limit, s.Within = pick(d, 1, 1, 2, 3, 0), pick(d, 0, 0, 0, time.Second)
		case history.MoveToRetry:
			s.Limit, s.Topic = pick(d, 1, 1, 2, 3), pick(d, "R", "R", "R", "R2", mainTopic)
		case history.Move: // perhaps to the next route, or round to this one
			s.Limit, s.Topic = 1+d.IntN(2), pick(d, "D2", via+":D")
			if routes[0][0] == mainTopic && d.oneIn(2) {
				s.Topic = routes[len(routes)-1][0]
			}
		case history.Stop, history.Skip:
			s.ApplyTo = pick(d, history.B, history.C, history.Panic|history.Crashed) // so that later steps can be reached
		case history.Hold:
		}
		chain = append(chain, s)
	}
	if !d.oneIn(10) {
		last := history.Step{Action: history.Move, Topic: pick(d, "D", "D", via+":D")}
		chain = append(chain, pick(d, last, last, last, history.Step{Action: history.Skip}))
	}
	for i, s := range chain {
		both := []string{via + ":N", "N"}
		if s.Topic != "" && !strings.HasPrefix(s.Topic, via) {
			both[0] = "N2" // a notification's Via would take the move along
		}
		chain[i].Publish = pick(d, nil, nil, nil, []string{"N"}, both)
	}
	return chain
}

// ends reports whether the chains dispose of a message that always fails.
func (p *plan) ends() bool {
	return !slices.ContainsFunc(p.Routes, func(r history.Route) bool {
		return !slices.ContainsFunc(r.Chain, takesAll) || slices.ContainsFunc(r.Chain, func(s history.Step) bool {
			return s.Action == history.Stop || s.Action == history.Retry && s.Limit == 0
		})
	})
}

func (p *plan) movesTo(topic string) bool {
	return slices.ContainsFunc(p.Routes, func(r history.Route) bool {
		return slices.ContainsFunc(r.Chain, func(s history.Step) bool { return s.Topic == topic })
	})
}

func takesAll(s history.Step) bool {
	return (s.Action == history.Move || s.Action == history.Skip) && s.Limit == 0 && s.ApplyTo == 0
}

// topics returns those that the consumers read.
func (p *plan) topics() (sources, retries []string) {
	for _, r := range p.Routes {
		sources = append(sources, r.Topics...)
		for _, s := range r.Chain {
			if s.Action == history.MoveToRetry && s.Topic != mainTopic && !slices.Contains(retries, s.Topic) {
				retries = append(retries, s.Topic)
			}
		}
	}
	return sources, retries
}

func (p *plan) String() string {
	var b strings.Builder
	bare := *p
	bare.Routes, bare.batches, bare.Stored = nil, nil, nil
	for field := range strings.FieldsSeq(strings.NewReplacer("{Spec:{", "", "}", "").Replace(fmt.Sprintf("%+v", bare))) {
		if _, value, _ := strings.Cut(field, ":"); !slices.Contains([]string{"0", "0s", "false", "[]", "<nil>"}, value) {
			b.WriteString(field + " ")
		}
	}
	return b.String()
}
