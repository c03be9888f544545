package deadletter

import (
	"fmt"
	"slices"
	"time"
)

// Holder is a run that holds the lease of a dead-letter topic. One run acts on a
// topic at a time.
type Holder struct {
	Action Action
	By     string
	Began  time.Time // by the clock of its own machine
}

// String returns text such as `the redrive that "ana" began at 2027-01-02 03:04:05 UTC`.
func (h Holder) String() string {
	return fmt.Sprintf("the %s that %q began at %s UTC", h.Action, clip(h.By, maxName), h.Began.UTC().Format(time.DateTime))
}

// BusyError is the error of a run that did nothing, because another is under way.
type BusyError struct{ Holder Holder }

func (e *BusyError) Error() string {
	return fmt.Sprintf("%v is still running, so nothing was done; try again when it has ended", e.Holder)
}

// leaseStep is what a record does to the lease. An entry renews it too.
type leaseStep string

const (
	claim   leaseStep = "claim"
	renew   leaseStep = "renew"
	release leaseStep = "release"
)

// leaseState is who holds a topic's lease. It follows from the order of the
// journal's records alone: only the highest epoch counts, and its first claim wins.
type leaseState struct {
	epoch   int64
	claims  []leaseClaim // of the epoch
	records int          // that its holders have written
	seen    time.Time    // when this process read the last of those
}

type leaseClaim struct {
	Holder
	run       string
	partition int // of the journal
	won       bool
	released  bool
}

func (s leaseState) clone() leaseState {
	s.claims = slices.Clone(s.claims)
	return s
}

func (s *leaseState) apply(r *record) {
	if r.Epoch == 0 || r.Epoch < s.epoch {
		return
	}
	if r.Epoch > s.epoch {
		*s = leaseState{epoch: r.Epoch}
	}
	c := s.claimOf(r.Run)
	if c == nil {
		first := !slices.ContainsFunc(s.claims, func(c leaseClaim) bool { return c.partition == r.at.partition })
		s.claims = append(s.claims, leaseClaim{Holder: Holder{r.Action, r.By, r.Time}, run: r.Run, partition: r.at.partition, won: first})
		c = &s.claims[len(s.claims)-1]
	}
	if r.Lease == release {
		c.released = true
	} else if r.Lease != claim {
		c.won = true // only a winner writes these, and its claim may have been trimmed
	}
	if c.won {
		s.records, s.seen = s.records+1, time.Now()
	}
}

func (s *leaseState) claimOf(run string) *leaseClaim {
	if i := slices.IndexFunc(s.claims, func(c leaseClaim) bool { return c.run == run }); i >= 0 {
		return &s.claims[i]
	}
	return nil
}

// holder returns a run that has won the lease and not released it, other than
// except. Two can have won if they wrote to different partitions of the journal.
func (s *leaseState) holder(except string) (Holder, bool) {
	for _, c := range s.claims {
		if c.won && !c.released && c.run != except {
			return c.Holder, true
		}
	}
	return Holder{}, false
}

// outcome tells whether a claim is decided, and whether it has won alone.
func (s *leaseState) outcome(run string, epoch int64) (decided, won bool) {
	c := s.claimOf(run)
	if s.epoch != epoch || c == nil {
		return s.epoch > epoch, false
	}
	_, contested := s.holder(run)
	return true, c.won && !contested
}

// successor returns the last run that took the lease after the one of this epoch.
func (s *leaseState) successor(epoch int64) (Holder, bool) {
	if s.epoch <= epoch {
		return Holder{}, false
	}
	return s.claims[0].Holder, true
}
