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
	// A redrive takes others only if Filter.States names them.
	Filter Filter

	// Limit takes only this many, the oldest first. Default all.
	Limit int

	// Note is kept in the journal. It has at most 1,000 bytes.
	Note string

	// To sends the copies to this topic, addressed to nobody. By default each goes
	// to its origin, addressed to the group that failed.
	To string

	// Rate is the most copies a second. Default no limit.
	Rate float64

	// Force also sends the messages that were redriven Config.MaxRedrives times,
	// and those for a group that has no commit in a topic which others read.
	Force bool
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

	// Of the other letters that the filter chooses:
	OverLimit int
	LeftOut   map[State]int // for their state
	Refused   []Refusal

	Destinations []Destination // of a redrive, the largest first
	Warnings     []string      // for the operator to read before agreeing

	topic   *Topic
	journal *Journal
	spans   []broker.Span
	newest  time.Time // of the letters' timestamps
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

// ErrRequest is the cause when a request is wrong in itself, whatever the topic holds.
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

// takes reports whether the action applies to a letter in this state.
func (r *Request) takes(s State) bool {
	switch {
	case r.Action == Restore:
		return s == Dismissed
	case r.Action == Redrive && len(r.Filter.States) > 0:
		return true
	}
	return s == Open
}

// addressOf returns where l's copy goes.
func (r *Request) addressOf(l *Letter) address {
	if r.To != "" {
		return address{topic: r.To}
	}
	return address{l.Origin.Topic, l.Group}
}

type address struct{ topic, group string }

// Plan reads the topic to find what req would do. It writes nothing.
func (t *Topic) Plan(ctx context.Context, req Request, progress Progress) (*Plan, error) {
	req.To = strings.TrimSpace(req.To)
	if err := req.check(&t.cfg); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRequest, err)
	}
	p := newPlanner(t, req)
	if req.To != "" {
		if to, err := p.lookUp(ctx, req.To); err != nil {
			return nil, err
		} else if !to.exists {
			return nil, fmt.Errorf("the destination: %w: %q", broker.ErrNoTopic, req.To)
		}
	}
	var err error
	if p.journal, err = t.scan(ctx, p.newParser(), req.Filter, progress, func(l *Letter) error { return p.consider(ctx, l) }); err != nil {
		return nil, err
	}
	p.finish()
	return p.Plan, nil
}

func (p *Plan) newParser() *parser {
	return &parser{idHeader: p.topic.cfg.MessageIDHeader, noCause: len(p.Request.Filter.Causes) == 0}
}

// Places returns where the letters are that Run acts on.
func (p *Plan) Places() []broker.Span { return slices.Clone(p.spans) }
