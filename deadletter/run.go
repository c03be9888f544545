package deadletter

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/pace"
)

// lookAgain is how often a run reads the journal. The first release takes no lease,
// so its runs can act meanwhile.
const lookAgain = 2 * time.Second

// Result is what became of a plan's letters. Those that it does not count were
// not reached.
type Result struct {
	Done    int // and in the journal
	Skipped int // someone else acted on them after the plan, or retention deleted them
	Failed  int // the broker refused their copies; they stay as they were

	// HeldBack counts those that were not sent because an earlier letter of their
	// key failed. They stay as they were.
	HeldBack int

	// Unsure counts those that were under way when the run was cut off. They may
	// have been sent, and another run sends them again.
	Unsure int

	// DeliveryUnconfirmed is set if copies went to an MQTT broker, which may have
	// dropped some that Done counts. Another redrive leaves their letters out, unless
	// they are restored or its Filter.States names Redriven.
	DeliveryUnconfirmed bool
}

// Run carries the plan out in the name of by. Progress counts letters, and is
// told from another goroutine.
//
// One run acts on a topic at a time, in all processes. While another is under way,
// Run returns a [BusyError] within seconds. If that one has crashed, Run waits up
// to 30 s and takes over. It skips the letters that others acted on since the plan.
//
// Copies are sent in their origin's order, and a letter enters the journal once its
// copy is confirmed. When ctx ends, Run gives what is under way 10 s to get there,
// so that another run repeats nothing. After a crash that run repeats at most 16,384
// copies. The result is valid with an error too.
func (p *Plan) Run(ctx context.Context, by string, progress Progress) (Result, error) {
	if by = strings.TrimSpace(by); by == "" || len(by) > maxName {
		return Result{}, fmt.Errorf("%w: the name of who acts must have 1 to %d bytes", ErrRequest, maxName)
	}
	t, req := p.topic, &p.Request
	if err := req.check(&t.cfg); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrRequest, err)
	}
	if p.Count == 0 {
		return Result{}, nil
	}
	if err := t.log.PrepareJournal(ctx, t.cfg.Journal, t.cfg.Topic); err != nil {
		return Result{}, err
	}
	lease, journal, err := t.acquire(ctx, Entry{Action: req.Action, By: by, Note: req.Note, To: req.To}, req.OnWait)
	if err != nil {
		return Result{}, err
	}
	r := &runner{Plan: p, lease: lease, parser: p.newParser(), now: journal, looked: time.Now()}
	result, err := r.run(ctx, progress)
	if err != nil && errors.Is(context.Cause(lease.held), errLeaseExpired) {
		err = errors.Join(err, r.findSuccessor(ctx))
	}
	return result, err
}

// runner is the reading side of a run.
type runner struct {
	*Plan
	lease   *lease
	flight  *flight
	limiter *rate.Limiter // nil with no Rate
	parser  *parser
	stamper moveheader.Stamper
	letter  Letter

	partitions        int // of Request.To; 0 if unknown
	skipped, heldBack int

	now    *Journal
	looked time.Time
}

func (r *runner) run(ctx context.Context, progress Progress) (Result, error) {
	ctx, stop := r.lease.bind(ctx)
	defer stop(nil)
	r.flight = newFlight(r.topic, r.lease, r.inFlightLimit(), stop, func(done int) { progress.tell(int64(done), int64(r.Count)) })
	err := r.prepare(ctx)
	if err == nil {
		err = r.read(ctx, func(m *broker.Message) error { return r.act(ctx, m) })
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // a broker may only say that it was cancelled
	}
	result, trouble := r.flight.land(ctx)
	result.DeliveryUnconfirmed = r.DeliveryUnconfirmed && result.Done > 0
	if result.Skipped, result.HeldBack = r.skipped, r.heldBack; err == nil {
		result.Skipped = r.Count - result.Done - result.Failed - result.HeldBack - result.Unsure
	}
	if trouble == nil || errors.Is(err, trouble) {
		return result, err
	} else if errors.Is(trouble, err) {
		return result, trouble
	}
	return result, errors.Join(err, trouble)
}

// prepare asks the broker what a redrive needs to know of its destinations.
func (r *runner) prepare(ctx context.Context) error {
	t := r.topic
	if err := newRouter(t, &r.Request).recheck(ctx, r.routes.all); err != nil {
		return err
	}
	r.flight.sizes = newSizeGuard(ctx, t.outlet(), r.Destinations)
	if log, ok := t.outlet().(broker.Inspector); ok && r.Request.To != "" {
		spans, err := log.Spans(ctx, r.Request.To)
		if r.partitions = len(spans); err != nil {
			return fmt.Errorf("the destination: %w", err)
		}
	}
	if perSecond := r.Rate; perSecond > 0 {
		r.limiter = rate.NewLimiter(rate.Limit(perSecond), int(min(max(1, perSecond/100), maxInFlight)))
	}
	return nil
}

func (r *runner) act(ctx context.Context, m *broker.Message) error {
	// The limiter's own Wait would fail early if ctx has a deadline.
	if r.limiter != nil && !pace.Sleep(ctx, r.limiter.Reserve().Delay()) {
		return context.Cause(ctx)
	}
	if due, err := r.stillDue(ctx, m); !due {
		return err
	}
	if r.Request.Action != Redrive {
		return r.flight.add(ctx, m, nil)
	}
	return r.redrive(ctx, &r.letter)
}

func (r *runner) redrive(ctx context.Context, l *Letter) error {
	m := &l.Message
	if !r.Request.Force && r.now.mayHaveLost(m) {
		return fmt.Errorf("%v is now refused: %s", m.Position(), lostEntry)
	}
	i, known := r.routes.indexes[r.Request.pathOf(l)]
	if !known || r.routes.all[i].count == 0 {
		return notPlannedError(m)
	}
	via := &r.routes.all[i]
	key := keyOf(via.topic, m.Key)
	out := outgoing{Message: r.copyOf(l, via), partition: r.partitionOf(l, key, via), leavesOpen: via.leavesOpen}
	if m.Key != nil {
		out.key = key
		if admitted, err := r.flight.sizes.admit(ctx, &out); err != nil {
			return err
		} else if !admitted {
			r.heldBack++
			return nil
		}
	}
	return r.flight.add(ctx, m, &out)
}

// stillDue reads m into r.letter, and reports whether nobody has acted on it since
// the plan.
func (r *runner) stillDue(ctx context.Context, m *broker.Message) (_ bool, err error) {
	if time.Since(r.looked) > lookAgain {
		if r.now, err = r.topic.Journal(ctx); err != nil {
			return false, err
		}
		if err := r.lease.checkSuccessor(r.now); err != nil {
			return false, err
		}
		r.looked = time.Now()
	}
	if r.now.actedOnSince(r.journal, m, r.Request.To) {
		r.skipped++
		return false, nil
	}
	l := &r.letter
	r.parser.parse(m, l)
	if l.State = r.journal.State(m.Position(), m.Time); !r.Request.Filter.matchButPlace(l) || m.Time.After(r.newest) {
		return false, notPlannedError(m)
	}
	return true, nil
}

func notPlannedError(m *broker.Message) error {
	return fmt.Errorf("%v is not the letter that was planned for: was the topic made anew?", m.Position())
}

// copyOf returns a message that is valid until the next call.
func (r *runner) copyOf(l *Letter, via *route) broker.Message {
	back := moveheader.Redrive{
		To: via.topic, For: r.Request.addressee(via), Count: l.Redrives + 1,
		Origin: l.first, OriginTime: l.OriginTime, OriginGroup: l.firstGroup, Transformed: strings.Join(l.Transformed, ","),
	}
	if failedIn := l.Origin.Topic; failedIn != l.first.Topic && failedIn != via.topic {
		back.Route = failedIn
	}
	if l.borrowed { // it must not take on the identity of the message whose headers it has
		back = moveheader.Redrive{To: via.topic, Count: 1, Origin: broker.Position{Offset: broker.NoOffset}}
	}
	letter := l.Message
	letter.Headers = r.parser.headers
	return r.stamper.StampRedrive(&back, &letter, r.parser.stale)
}

// partitionOf returns the partition for l's copy. In its origin that is the one that
// it came from, where its key's other messages are however their producer hashes.
// Elsewhere its key chooses, and letters with no key stay with those of their partition.
func (r *runner) partitionOf(l *Letter, key keyID, via *route) int {
	if l.Message.Key == nil {
		if r.partitions > 0 && l.first.Partition != broker.NoPartition {
			return l.first.Partition % r.partitions
		}
		return l.Origin.Partition
	}
	if !via.toOrigin {
		return broker.NoPartition
	}
	if home, several := r.homes[key]; several {
		return int(home)
	}
	return l.Origin.Partition
}

// findSuccessor returns an error that names the run which took the lease, if any.
func (r *runner) findSuccessor(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, releaseWait)
	defer cancel()
	if j, _ := r.topic.Journal(ctx); j != nil {
		return r.lease.checkSuccessor(j)
	}
	return nil
}
