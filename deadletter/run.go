package deadletter

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/pace"
)

// lookAgain is how often a run reads the journal for what others have done.
const lookAgain = 2 * time.Second

// Result is what became of a plan's letters. Those that it does not count were
// not reached.
type Result struct {
	Done    int // and in the journal
	Skipped int // someone else acted on them after the plan, or retention deleted them
	Failed  int // the broker refused their copies; they stay as they were

	// Unsure counts those that were under way when the run was cut off. They may
	// have been sent, and another run sends them again.
	Unsure int
}

// Run carries the plan out in the name of by. Progress counts letters, and is
// told from another goroutine.
//
// A letter enters the journal once its copy is confirmed. When ctx ends, Run
// gives what is under way 10 s to get there, so that another run repeats nothing.
// After a crash that run repeats at most 16,384 copies. The result is valid with
// an error too.
func (p *Plan) Run(ctx context.Context, by string, progress Progress) (Result, error) {
	if by = strings.TrimSpace(by); by == "" || len(by) > maxName {
		return Result{}, fmt.Errorf("%w: the name of who acts must have 1 to %d bytes", ErrRequest, maxName)
	}
	if err := p.Request.check(&p.topic.cfg); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrRequest, err)
	}
	if p.Count == 0 {
		return Result{}, nil
	}
	t := p.topic
	if err := t.log.PrepareJournal(ctx, t.cfg.Journal, t.cfg.Topic); err != nil {
		return Result{}, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r := &runner{Plan: p, parser: p.newParser(), homes: make(map[uint64]int32)}
	if perSecond := p.Request.Rate; perSecond > 0 {
		r.limiter = rate.NewLimiter(rate.Limit(perSecond), int(min(max(1, perSecond/100), maxInFlight)))
	}
	entry := Entry{Action: p.Request.Action, By: by, Note: p.Request.Note, To: p.Request.To}
	r.flight = newFlight(t, entry, stop, func(done int) { progress.tell(int64(done), int64(p.Count)) })

	err := r.flight.begin(ctx)
	if err == nil {
		err = t.log.Read(ctx, t.cfg.Topic, p.spans, func(m *broker.Message) error { return r.act(ctx, m) })
	}
	result, trouble := r.flight.land(ctx)
	if result.Skipped = r.skipped; err == nil {
		result.Skipped = p.Count - result.Done - result.Failed - result.Unsure
	}
	if trouble == nil || errors.Is(err, trouble) {
		return result, err
	}
	return result, errors.Join(err, trouble)
}

// runner is the reading side of a run.
type runner struct {
	*Plan
	flight  *flight
	limiter *rate.Limiter // nil with no Rate
	parser  *parser
	stamper moveheader.Stamper
	letter  Letter
	skipped int
	homes   map[uint64]int32 // by topic and key

	now    *Journal
	looked time.Time
}

func (r *runner) act(ctx context.Context, m *broker.Message) (err error) {
	if r.limiter != nil {
		if err := r.pace(ctx); err != nil {
			return err
		}
	}
	if time.Since(r.looked) > lookAgain {
		if r.now, err = r.topic.Journal(ctx); err != nil {
			return err
		}
		r.looked = time.Now()
	}
	at, l := m.Position(), &r.letter
	if r.now.last(at, m.Time) != r.journal.last(at, m.Time) {
		r.skipped++
		return nil
	}
	r.parser.parse(m, l)
	if l.State = r.journal.State(at, m.Time); !r.Request.Filter.matchButPlace(l) || m.Time.After(r.newest) {
		return fmt.Errorf("%v is not the letter that was planned for: was the topic made anew?", at)
	}
	if r.Request.Action != Redrive {
		return r.flight.add(ctx, m, nil, broker.NoPartition)
	}

	to := r.Request.addressOf(l)
	back := moveheader.Redrive{To: to.topic, For: to.group, Count: l.Redrives + 1, Origin: l.first, OriginTime: l.OriginTime, OriginGroup: l.firstGroup}
	if l.borrowed { // it must not take on the identity of the message whose headers it has
		back = moveheader.Redrive{To: to.topic, Count: 1, Origin: broker.Position{Offset: broker.NoOffset}}
	}
	redriven := r.stamper.StampRedrive(&back, m, r.parser.stale)
	return r.flight.add(ctx, m, &redriven, r.partitionOf(l, to.topic))
}

// partitionOf returns the partition that l came from, which is where its key's
// other messages are however their producer hashes. If a key has come from several,
// its copies all follow the first, or they would lose their order.
func (r *runner) partitionOf(l *Letter, topic string) int {
	if r.Request.To != "" {
		return broker.NoPartition
	}
	if l.Message.Key == nil {
		return l.Origin.Partition
	}
	key := xxhash.Sum64(l.Message.Key) ^ xxhash.Sum64String(topic)
	home, known := r.homes[key]
	if !known {
		home = int32(l.Origin.Partition)
		r.homes[key] = home
	}
	return int(home)
}

// pace waits for the rate. Unlike the limiter's own Wait, it goes on until a
// deadline has come.
func (r *runner) pace(ctx context.Context) error {
	pace.Sleep(ctx, r.limiter.Reserve().Delay())
	return context.Cause(ctx)
}
