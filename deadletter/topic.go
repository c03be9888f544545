package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/mulligan/mulligan/broker"
)

// Config names a dead-letter topic. Only Topic is required.
type Config struct {
	Topic string

	// Journal is the topic that keeps what was redriven and dismissed. The first
	// such action creates it. Default Topic + ".journal".
	Journal string

	// MaxRedrives is how often one message is sent back before a further redrive
	// needs Force. Default 3.
	MaxRedrives int

	// Via is the broker that a redrive writes to, for letters that a policy moved
	// here from another. Default the topic's own.
	Via broker.Broker

	// MessageIDHeader is the consumer's setting of that name. Default
	// "x-message-id".
	MessageIDHeader string
}

const journalSuffix = ".journal"

// Topic is a dead-letter topic with its journal. It is safe for concurrent use.
type Topic struct {
	log broker.Log
	cfg Config

	journal chan *Journal // the last one read; taken while it is brought up to date
}

// Progress is told now and then how much of a job is done. It may be nil.
type Progress func(done, total int64)

// New checks cfg. It does no I/O.
func New(log broker.Log, cfg Config) (*Topic, error) {
	cfg.Topic = strings.TrimSpace(cfg.Topic)
	cfg.Journal = cmp.Or(strings.TrimSpace(cfg.Journal), cfg.Topic+journalSuffix)
	cfg.MaxRedrives = cmp.Or(cfg.MaxRedrives, 3)
	cfg.MessageIDHeader = cmp.Or(cfg.MessageIDHeader, broker.HeaderMessageID)
	switch {
	case log == nil:
		return nil, errors.New("deadletter.New: the broker is nil")
	case cfg.Topic == "":
		return nil, errors.New("deadletter.Config: Topic is empty")
	case cfg.Journal == cfg.Topic:
		return nil, errors.New("deadletter.Config: Journal is the dead-letter topic itself")
	case cfg.MaxRedrives < 0:
		return nil, errors.New("deadletter.Config: MaxRedrives is negative")
	}
	t := &Topic{log: log, cfg: cfg, journal: make(chan *Journal, 1)}
	t.journal <- new(Journal)
	return t, nil
}

// Config returns the configuration, with its defaults filled in.
func (t *Topic) Config() Config { return t.cfg }

// Spans returns what each partition holds now.
func (t *Topic) Spans(ctx context.Context) ([]broker.Span, error) {
	return t.log.Spans(ctx, t.cfg.Topic)
}

// Scan calls each with every letter that f chooses, up to the ends that the topic
// has now, and returns the first error. The letters of one partition come in
// order. The pointer is valid during the call. Progress counts offsets.
func (t *Topic) Scan(ctx context.Context, f Filter, progress Progress, each func(*Letter) error) error {
	_, err := t.scan(ctx, &parser{idHeader: t.cfg.MessageIDHeader}, f, progress, func(l *Letter, _ *Journal) error { return each(l) })
	return err
}

// scan also returns the journal that gave the letters their states.
func (t *Topic) scan(ctx context.Context, p *parser, f Filter, progress Progress, each func(*Letter, *Journal) error) (*Journal, error) {
	if !f.Since.IsZero() && !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return nil, fmt.Errorf("since (%v) is not before until (%v)", f.Since.Round(0), f.Until.Round(0))
	}
	whole, err := t.Spans(ctx)
	if err != nil {
		return nil, err
	}
	journal, err := t.readJournal(ctx, whole)
	if err != nil {
		return nil, err
	}
	spans := f.within(whole)
	var done, total int64
	for _, s := range spans {
		total += s.End - s.Start
	}
	progress.tell(0, total)

	l := new(Letter)
	err = t.log.Read(ctx, t.cfg.Topic, spans, func(m *broker.Message) error {
		if done++; done%4096 == 0 {
			progress.tell(done, total)
		}
		p.parse(m, l)
		if l.State = journal.State(m.Position(), m.Time); !f.matchButPlace(l) {
			return nil
		}
		return each(l, journal)
	})
	if err == nil {
		progress.tell(total, total)
	}
	return journal, err
}

// outlet returns the broker that takes the copies.
func (t *Topic) outlet() broker.Broker {
	if t.cfg.Via != nil {
		return t.cfg.Via
	}
	return t.log
}

func (p Progress) tell(done, total int64) {
	if p != nil {
		p(done, total)
	}
}

// ErrNotFound is the cause when the topic holds no record at a position.
var ErrNotFound = errors.New("no record is there, or retention has deleted it")

// Get returns the letter at an offset.
func (t *Topic) Get(ctx context.Context, partition int, offset int64) (*Letter, error) {
	var found *Letter
	err := t.Scan(ctx, Filter{At: []broker.Span{{Partition: partition, Start: offset, End: offset + 1}}}, nil, func(l *Letter) error {
		found = new(l.Clone())
		return nil
	})
	if err == nil && found == nil {
		err = fmt.Errorf("%v: %w", broker.Position{Topic: t.cfg.Topic, Partition: partition, Offset: offset}, ErrNotFound)
	}
	return found, err
}

// tally is a scan that counts the letters which f leaves out for their state alone.
func (t *Topic) tally(ctx context.Context, f Filter, progress Progress, each func(*Letter)) (leftOut map[State]int, err error) {
	leftOut, anyState := make(map[State]int), f
	anyState.States = nil
	return leftOut, t.Scan(ctx, anyState, progress, func(l *Letter) error {
		if f.allows(l.State) {
			each(l)
		} else {
			leftOut[l.State]++
		}
		return nil
	})
}
