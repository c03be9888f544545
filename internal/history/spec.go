package history

import (
	"slices"
	"time"
)

// Spec describes the consumers of one group, which are all alike, and their input.
type Spec struct {
	Routes      []Route
	Order       Order
	Concurrency int // 0 is no limit
	Breaker     bool
	CrashGuard  bool

	// Messages is how many were produced. Each must have met its fate by the end.
	Messages int

	// Stored, if set, reports whether a copy of a message was found afterwards in a
	// topic that the consumers do not read.
	Stored func(topic string, id int) bool

	// Once says that nothing happened which allows a duplicate, but for the refused
	// writes that the history shows.
	Once bool

	// Slack is how far the wall clock may drift from timers. Virtual time needs none.
	Slack time.Duration
}

// Order is consumer.Order.
type Order int

// The orders.
const (
	ByPartition Order = iota
	ByKey
	Unordered
)

// Route is some topics and their chain.
type Route struct {
	Topics     []string
	Chain      []Step
	RetryWhole Class
}

// Action is what a step does.
type Action int

// The actions. MoveToRetry is a move with RetryAfter.
const (
	Stop Action = iota
	Hold
	Skip
	Retry
	Move
	MoveToRetry
)

// Step is one policy. A topic on another broker is written "name:topic".
type Step struct {
	Action  Action
	Topic   string
	Publish []string // one notification goes to each

	Limit            int   // 0 is none
	ApplyTo, Exclude Class // ApplyTo 0 is every class
	FromAttempt      int   // it declines earlier failures
	Within           time.Duration

	// The backoff waits Wait at first, and grows up to MaxWait.
	Backoff       Backoff
	Wait, MaxWait time.Duration
}

// Backoff is how waits grow.
type Backoff int

// The backoffs.
const (
	Fixed Backoff = iota
	Linear
	Exponential
)

func (s *Step) moves() bool   { return s.Action == Move || s.Action == MoveToRetry }
func (s *Step) retries() bool { return s.Action == Retry || s.Action == MoveToRetry }

// wait returns the bounds of the nth wait.
func (s *Step) wait(n int, f Failure) (least, most time.Duration) {
	switch {
	case f.Wait > 0:
		return f.Wait, f.Wait
	case s.Backoff == Linear:
		most = min(s.Wait*time.Duration(n), s.MaxWait)
		return most, most
	case s.Backoff == Exponential:
		for most = s.Wait; n > 1 && most < s.MaxWait; n-- {
			most *= 2
		}
		most = min(most, s.MaxWait)
		return most / 2, most
	}
	return s.Wait, s.Wait
}

// tally is what has been counted against a message.
type tally struct {
	failures int
	counts   []int // by step
}

// accepts leaves Within aside.
func (s *Step) accepts(f Failure, failures, count int) bool {
	return (s.Limit == 0 || count < s.Limit) &&
		(!f.Unrecoverable || !s.retries()) &&
		(s.ApplyTo == 0 || s.ApplyTo&f.Class != 0) && s.Exclude&f.Class == 0 &&
		failures >= s.FromAttempt
}

// choices returns the numbers of the steps that may apply to f, which t includes.
// There is more than one only where a random wait or the time since the first
// failure, known to lie between soonest and latest, may fall either side of Within.
func (r *Route) choices(f Failure, t tally, soonest, latest time.Duration) (numbers []int) {
	for i := range r.Chain {
		s := &r.Chain[i]
		least, most := s.wait(t.counts[i]+1, f)
		if !s.accepts(f, t.failures, t.counts[i]) || s.Within > 0 && soonest+least > s.Within {
			continue
		}
		if numbers = append(numbers, i+1); s.Within == 0 || latest+most <= s.Within {
			return numbers
		}
	}
	return append(numbers, 0)
}

// step returns the one with this number, or the Stop that follows every chain.
func (r *Route) step(number int) *Step {
	if number < 1 || number > len(r.Chain) {
		return &Step{}
	}
	return &r.Chain[number-1]
}

// comesBack reports whether the copies of a route's step are read by that route.
func (s *Spec) comesBack(route int, step *Step) bool {
	source := s.source(step.Topic)
	return s.reader(step.Topic) >= 0 && (step.Action == MoveToRetry || source == route || source < 0)
}

// source returns the route that lists a topic, or -1.
func (s *Spec) source(topic string) int {
	return slices.IndexFunc(s.Routes, func(r Route) bool { return slices.Contains(r.Topics, topic) })
}

// reader returns the route of a message in topic that is addressed to nobody, or
// -1 if the consumers do not read it.
func (s *Spec) reader(topic string) int {
	if i := s.source(topic); i >= 0 {
		return i
	}
	return slices.IndexFunc(s.Routes, func(r Route) bool {
		return slices.ContainsFunc(r.Chain, func(step Step) bool { return step.Action == MoveToRetry && step.Topic == topic })
	})
}
