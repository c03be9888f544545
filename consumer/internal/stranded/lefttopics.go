package stranded

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/wake"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/pace"
)

const (
	// A retry topic holds only copies, so a partition is read no further once it has
	// given this much of other messages.
	maxOrdinaryMessages = 1000
	maxOrdinaryBytes    = 1 << 20

	// maxTries is how often one topic is tried. The group may have lost the
	// permission to read it.
	maxTries = 3
)

// leftTopics looks for the group's own copies in topics where it has a commit, and
// that none of its members reads.
type leftTopics struct {
	*client
	assigned   wake.Signal
	passedOver func(broker.Position, moveheader.Address)

	checked map[string]commits // by topic, so that a rebalance repeats no report
}

func newLeftTopics(c *client, passedOver func(broker.Position, moveheader.Address)) *leftTopics {
	return &leftTopics{client: c, assigned: wake.New(), passedOver: passedOver}
}

func (l *leftTopics) run(ctx context.Context) {
	for l.assigned.Wait(ctx, 0) {
		g, err := l.log.DescribeGroup(ctx, l.Request.Group)
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			return
		case err != nil: // the consumer reports an outage
			pace.Sleep(ctx, pollInterval)
			l.assigned.Send()
		case g.Topics != nil: // or else it is rebalancing, and another assignment follows
			l.checkAll(ctx, g)
		}
	}
}

func (l *leftTopics) checkAll(ctx context.Context, g broker.Group) {
	left := make(map[string]commits)
	for _, c := range g.Commits {
		if left[c.Topic] == nil && !mayRead(g, c.Topic) {
			left[c.Topic] = commitsIn(g, c.Topic)
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(left)) {
		if maps.Equal(left[topic], l.checked[topic]) {
			continue
		}
		tries := 0
		again := func(error) bool { tries++; return tries < maxTries }
		if err := pace.Retry(ctx, again, func() error { return l.check(ctx, topic, left[topic]) }); err != nil && ctx.Err() == nil {
			l.warn(topic, fmt.Errorf("group %q no longer reads topic %q, and could not check whether retry copies wait there; if it was a retry topic, look at the group's lag in it: %w", l.Request.Group, topic, err))
		}
	}
	l.checked = left
}

func (l *leftTopics) check(ctx context.Context, topic string, commits commits) error {
	held, err := l.log.Spans(ctx, topic)
	if errors.Is(err, broker.ErrNoTopic) {
		return nil
	} else if err != nil {
		return err
	}
	total, atLeast := 0, ""
	for _, span := range held {
		count, _, err := scan{topic: topic, span: span, commits: commits, wants: l.wants, ordinary: limitOrdinary()}.count(ctx, l.client)
		if errors.Is(err, errEnough) {
			atLeast = "at least "
		} else if err != nil {
			return err
		}
		total += count
	}
	if total > 0 {
		l.Stranded(topic, total, fmt.Errorf("%s%d copies wait for group %q in topic %q, which none of its members reads; put the RetryAfter step back, or add the topic to the Topics of the route that moved them until its lag is 0",
			atLeast, total, l.Request.Group, topic))
	}
	return nil
}

func (l *leftTopics) wants(m *broker.Message, to moveheader.Address) bool {
	if to.Due.IsZero() {
		return false
	}
	if to.Group == l.Request.Group || slices.Contains(l.FormerGroups, to.Group) {
		return true
	}
	l.passedOver(m.Position(), to) // the group may have been renamed in the same change
	return false
}

// limitOrdinary returns a function that ends a scan of a partition of an ordinary topic.
func limitOrdinary() func(*broker.Message) error {
	messages, bytes := 0, 0
	return func(m *broker.Message) error {
		if messages, bytes = messages+1, bytes+m.Size(); messages >= maxOrdinaryMessages || bytes >= maxOrdinaryBytes {
			return errEnough
		}
		return nil
	}
}
