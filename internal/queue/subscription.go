package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// Link is a connection that delivers into an [Inbox]. Tag is what its protocol
// needs to acknowledge one delivery.
type Link[Tag any] interface {
	// Ack acknowledges settled deliveries of a claim, each once. Every delivery
	// before those of prefix is acknowledged already, and they are in order; beyond
	// have an unsettled one before them. Calls come one at a time, and an error
	// ends the session.
	Ack(claim int, prefix, beyond []Tag) error

	// Sync returns once the broker has all acknowledgements so far.
	Sync(ctx context.Context) error

	// Close ends the connection, and frees everything even if ctx ends before the
	// broker answers. It makes an Ack or a Sync that is under way return.
	Close(ctx context.Context) error
}

// Protocol is how one kind of broker is read.
type Protocol[Tag any] struct {
	System string

	// Window and QueueLimit are those of each claim.
	Window, QueueLimit int

	// WaitsForAll is set if the broker sends more only once all that it has sent is
	// acknowledged.
	WaitsForAll bool

	// MaxWindow is above Window if that is only the least that the broker sends. A claim
	// that gets more than Window is then taken to have this window, and not to wait for all.
	MaxWindow int

	// AckGap is the least time between two rounds of acknowledgements, so that more
	// gather for each.
	AckGap time.Duration

	// InOrder holds an acknowledgement back until all before it are sent.
	InOrder bool

	// Connect subscribes to the inbox's claims. ctx bounds only the call. After an
	// error it leaves nothing open.
	Connect func(ctx context.Context, in *Inbox[Tag]) (Link[Tag], error)
}

const (
	// A session that ends within steadyAfter makes the next connect wait longer.
	steadyAfter = 5 * time.Second

	closeTimeout = time.Second
)

type subscription[Tag any] struct {
	Protocol[Tag]
	req    broker.Request
	claims []broker.Claim

	inbox *Inbox[Tag]
	brief int // sessions in a row
}

// Subscribe makes the first connection, so that a mistake shows at once. The
// claims are the sources and the retry topics of req.
func Subscribe[Tag any](ctx context.Context, req broker.Request, p Protocol[Tag]) (broker.Subscription, error) {
	if req.Metadata {
		return nil, fmt.Errorf("%s: CrashGuard keeps its notes in commits, and this broker has none; turn it off", p.System)
	}
	s := &subscription[Tag]{Protocol: p, req: req}
	for _, topic := range req.Reads() {
		c := broker.Claim{Topic: topic, Partition: broker.NoPartition, Offset: broker.NoOffset, Window: p.Window, QueueLimit: p.QueueLimit}
		if slices.Contains(req.Topics, topic) { // only a retry topic loses messages if its window is overrated
			c.Window = max(p.Window, p.MaxWindow)
		}
		s.claims = append(s.claims, c)
	}
	if err := Start(ctx, s.connect); err != nil {
		return nil, fmt.Errorf("%s: %w", p.System, err)
	}
	return s, nil
}

func (s *subscription[Tag]) connect(ctx context.Context) error {
	in := newInbox(s.claims, s.Protocol)
	link, err := s.Connect(ctx, in)
	if err != nil {
		in.Fail(err)
		return err
	}
	in.open(link, s.AckGap)
	s.inbox = in
	return nil
}

func (s *subscription[Tag]) Join(ctx context.Context) (broker.Session, error) {
	if last := s.inbox; last != nil && last.live != nil {
		if why := context.Cause(last.linked); why != nil && passing(why) {
			s.unavailable(why)
		}
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		_ = s.Close(closing) // the broker delivers again what it has no acknowledgement for
		cancel()
		if s.brief++; time.Since(last.opened) > steadyAfter {
			s.brief = 0
		} else {
			pace.Sleep(ctx, pace.Delay(s.brief))
		}
	}
	if s.inbox == nil {
		if err := pace.Retry(ctx, func(err error) bool {
			if passing(err) {
				s.unavailable(err)
			}
			return passing(err)
		}, func() error { return s.connect(ctx) }); err != nil {
			return nil, fmt.Errorf("%s: %w", s.System, err)
		}
	}
	s.inbox.join(ctx, s.System)
	return session[Tag]{s.inbox}, nil
}

func (s *subscription[Tag]) unavailable(err error) {
	if s.req.Notify != nil {
		s.req.Notify(broker.Notice{Kind: broker.Unavailable, Err: err})
	}
}

func (s *subscription[Tag]) Close(ctx context.Context) error {
	in := s.inbox
	if s.inbox = nil; in == nil {
		return nil
	}
	return in.close(ctx)
}
