// Package stranded finds retry copies that no consumer will handle, and takes over
// those of a former group.
//
// A copy is addressed to one group, and waits in one topic. It is stranded when the
// group is renamed, or when the group stops reading the topic. All reading and
// writing here is done in the background, and holds up no message.
package stranded

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

const (
	// pollInterval is how often a group is described while it may still handle its copies.
	pollInterval = 10 * time.Second

	// closeTimeout bounds the last check, so that it cannot hold up a shutdown.
	closeTimeout = 2 * time.Second
)

// Config describes the consumer. Its functions are required, and may be called
// from several goroutines at once.
type Config struct {
	Broker       broker.Broker
	FormerGroups []string

	// Request is that of the consumer's subscription. Its Notify is told of what
	// could not be checked, and of writes that are retried.
	Request broker.Request

	// Stranded is told of copies that nobody will handle. err names the remedy.
	Stranded func(topic string, count int, err error)

	// TakenOver is told of a former group's copies once they are written again.
	TakenOver func(topic, formerGroup string, count int)
}

// Finder serves one Run of a consumer. It is safe for concurrent use.
type Finder struct {
	formerGroups []string

	// These are nil if the broker is no [broker.Inspector].
	otherGroups *otherGroups
	leftTopics  *leftTopics
	takeover    *takeover

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Start describes each former group, and does no other I/O. ctx bounds only the call.
func Start(ctx context.Context, cfg Config) (*Finder, error) {
	f := &Finder{formerGroups: cfg.FormerGroups}
	inspector, ok := cfg.Broker.(broker.Inspector)
	if !ok {
		return f, nil
	}
	c := &client{cfg, inspector}
	var err error
	if f.takeover, err = newTakeover(ctx, c); err != nil {
		return nil, err
	}
	f.otherGroups = newOtherGroups(c)
	f.leftTopics = newLeftTopics(c, f.otherGroups.passedOver)

	ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	for _, run := range []func(context.Context){f.otherGroups.run, f.leftTopics.run, f.takeover.run} {
		f.tasks.Go(func() { run(ctx) })
	}
	return f, nil
}

// Close stops the background work. It first checks, until ctx ends and for two
// seconds at most, the copies that were passed over a moment ago: the commit is past
// them, so the next Run will not meet them. It does no I/O if there are none.
func (f *Finder) Close(ctx context.Context) {
	if f.stop == nil {
		return
	}
	f.stop()
	f.tasks.Wait()
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	f.otherGroups.checkNew(ctx)
}

// Assigned tells of a new assignment, which lasts until session ends. It does not block.
func (f *Finder) Assigned(session context.Context, claims []broker.Claim) {
	if f.stop != nil {
		f.leftTopics.assigned.Send()
		f.takeover.assign(session, claims)
	}
}

// HandlesAsOwn reports whether the consumer must handle a copy that is addressed to
// another group as if it were its own. The answer never changes, and takes no lock.
func (f *Finder) HandlesAsOwn(group, topic string, hasDueTime bool) bool {
	return slices.Contains(f.formerGroups, group) && (f.takeover == nil || !hasDueTime || !f.takeover.covers(group, topic))
}

// PassedOver tells of a copy for another group that the consumer does not handle.
// It does no I/O and calls nothing in Config, so the caller may hold a lock.
func (f *Finder) PassedOver(at broker.Position, to moveheader.Address) {
	switch {
	case f.stop == nil:
	case slices.Contains(f.formerGroups, to.Group):
		f.takeover.passedOver(at, to.Group)
	default:
		f.otherGroups.passedOver(at, to)
	}
}

// client is the consumer's settings, and its view of the broker.
type client struct {
	Config
	log broker.Inspector
}

func (c *client) hasRoute(a moveheader.Address) bool {
	return slices.Contains(c.Request.Topics, a.Route)
}

func (c *client) isRetryTopic(topic string) bool {
	return slices.ContainsFunc(c.Request.Destinations, func(d broker.Destination) bool { return d.Retry && d.Topic == topic })
}

// warn tells of copies that may be stranded, where that cannot be checked.
func (c *client) warn(topic string, err error) {
	c.Request.Notify(broker.Notice{Kind: broker.UnsafeTopic, Topic: topic, Err: err})
}

// mayRead reports false only if it is certain that no member of g reads the topic.
func mayRead(g broker.Group, topic string) bool {
	return g.Members > 0 && (g.Topics == nil || slices.Contains(g.Topics, topic))
}
