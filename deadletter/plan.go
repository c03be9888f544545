package deadletter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Request is an action on the letters that a filter chooses.
type Request struct {
	Action Action

	// Filter chooses among the open letters, or the dismissed ones for Restore.
	// A redrive takes others only if Filter.States names them. Restore takes
	// redriven letters if Filter.States names that state, or if each span of
	// Filter.At is one letter.
	Filter Filter

	// Limit takes only this many, the oldest first. For a redrive those are the
	// first in their origin. Default all.
	Limit int

	// Note is kept in the journal. It has at most 1,000 bytes.
	Note string

	// To sends the copies to this topic, for every group that reads it. By default
	// each goes to its origin, for the group that failed.
	//
	// A letter stays open unless its group reads this topic, so a trial closes
	// nothing. Another redrive to this topic leaves it out, unless Filter.States
	// names Redriven.
	To string

	// Close makes every letter that is sent to To redriven, whoever reads that topic.
	Close bool

	// Rate is the most copies a second. Default no limit, or 100 to an MQTT broker.
	// A redrive of over 100 letters to an MQTT broker needs a Rate or a Limit.
	Rate float64

	// Force also sends the letters that were redriven Config.MaxRedrives times, that
	// a Transform changed, whose group no longer reads their origin, whose entries
	// the journal may have lost, or whose destination cannot be checked for
	// compaction. Nothing is sent to a topic that is known to be compacted.
	Force bool

	// OnWait, if set, is called when Run begins to wait for another run.
	OnWait func(Holder)
}

const (
	maxNote         = 1000
	maxDestinations = 10_000
)

// Plan is what a request would do. Letters that arrive after it was made are no
// part of it.
type Plan struct {
	Request Request // only its Note may be changed before Run
	Count   int     // of the letters that Run acts on

	// StayOpen is how many of Count keep their state, because their group is not
	// known to read Request.To.
	StayOpen int

	// Rate is the most copies a second that Run sends, or 0 for no limit.
	Rate float64

	// DeliveryUnconfirmed is set for a redrive to an MQTT broker, which silently drops
	// the copies that a reader's session has no room for.
	DeliveryUnconfirmed bool

	// Of the other letters that the filter chooses:
	OverLimit   int
	LeftOut     map[State]int // for their state
	AlreadySent int           // to Request.To, by a redrive that left them open
	Refused     []Refusal

	Destinations []Destination // of a redrive, the largest first
	Warnings     []string      // for the operator to read before agreeing

	topic   *Topic
	journal *Journal
	letters []planned // in their origin's order, for a redrive
	inOrder bool      // the topic has them in that order, wherever the order matters
	routes  routes
	homes   map[keyID]int32 // the partition for each key that came from several
	newest  time.Time       // of the letters' timestamps
}

// Destination is where some of a redrive's copies go.
type Destination struct {
	Topic string
	Group string // that they are addressed to; empty for nobody
	Count int

	// Readers are the groups that have a commit in Topic. All but Mulligan's will
	// handle an addressed copy too.
	Readers []string
}

// Refusal counts the letters that cannot be redriven for one reason. They stay as
// they are.
type Refusal struct {
	Reason string
	Count  int
	First  broker.Position
}

// ErrRequest is the cause when a request is wrong in itself, or lacks the rate or
// limit that a large redrive to an MQTT broker needs.
var ErrRequest = errors.New("bad request")

func (r *Request) check(cfg *Config) error {
	_, known := outcomes[r.Action]
	switch {
	case !known:
		return fmt.Errorf("%q is no action: there are redrive, dismiss and restore", r.Action)
	case r.Limit < 0:
		return fmt.Errorf("the limit is %d, which is negative", r.Limit)
	case r.Rate < 0 || math.IsNaN(r.Rate) || math.IsInf(r.Rate, 0):
		return fmt.Errorf("the rate is %v, and must be a number above 0", r.Rate)
	case len(r.Note) > maxNote:
		return fmt.Errorf("the note has %d bytes, and may have %d", len(r.Note), maxNote)
	case r.Action != Redrive && (r.To != "" || r.Rate != 0 || r.Force):
		return fmt.Errorf("a destination, a rate and force are for a redrive, not a %s", r.Action)
	case r.Close && r.To == "":
		return errors.New("close is for a redrive that names a destination")
	case cfg.keeps(r.To):
		return fmt.Errorf("the destination %q is the dead-letter topic or its journal", r.To)
	}
	return nil
}

// keeps reports whether a copy for this topic would land among the letters or in
// the journal.
func (c *Config) keeps(topic string) bool {
	return c.Via == nil && (topic == c.Topic || topic == c.Journal)
}

// takes reports whether the action applies to a letter in this state, given that
// the filter chooses it.
func (r *Request) takes(s State) bool {
	switch {
	case r.Action == Restore:
		return s == Dismissed || s == Redriven && r.reopensRedriven()
	case r.Action == Redrive && len(r.Filter.States) > 0:
		return true
	}
	return s == Open
}

// reopensRedriven is false for a plain restore. Undoing a dismissal would else
// open every letter that was ever redriven, and the next redrive would repeat them.
func (r *Request) reopensRedriven() bool {
	at := r.Filter.At
	return len(r.Filter.States) > 0 || len(at) > 0 && !slices.ContainsFunc(at, func(s broker.Span) bool { return s.End != s.Start+1 })
}

// skipsSent reports whether it leaves out the letters that were sent to To before.
func (r *Request) skipsSent() bool { return r.To != "" && !slices.Contains(r.Filter.States, Redriven) }

// Plan reads the topic to find what req would do. It writes nothing.
func (t *Topic) Plan(ctx context.Context, req Request, progress Progress) (*Plan, error) {
	req.To = strings.TrimSpace(req.To)
	if err := req.check(&t.cfg); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRequest, err)
	}
	p := newPlanner(t, req)
	if req.To != "" {
		if to, err := p.router.topic(ctx, req.To); err != nil {
			return nil, err
		} else if !to.exists {
			return nil, fmt.Errorf("the destination: %w: %q", broker.ErrNoTopic, req.To)
		}
	}
	anyState := req.Filter
	anyState.States = nil
	var err error
	if p.journal, err = t.scan(ctx, p.newParser(), anyState, progress, func(l *Letter, j *Journal) error { return p.consider(ctx, l, j) }); err != nil {
		return nil, err
	}
	if err := p.finish(); err != nil {
		return nil, err
	}
	return p.Plan, nil
}

func (p *Plan) newParser() *parser {
	return &parser{idHeader: p.topic.cfg.MessageIDHeader, noCause: len(p.Request.Filter.Causes) == 0}
}

// Places returns where the letters are that Run acts on.
func (p *Plan) Places() []broker.Span { return placesOf(p.letters) }
