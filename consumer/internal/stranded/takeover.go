package stranded

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/wake"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// retryInterval is how long a takeover that has failed waits before its next try.
const retryInterval = time.Minute

// rolloutTime is how long the former group may run beside this one before that is reported.
const rolloutTime = 10 * time.Minute

// takeover writes the unfinished retry copies of former groups again, addressed to
// this group. The owner of a partition does that for the partition. Each new copy
// names its original, so the log tells the next owner what is left to do.
type takeover struct {
	*client
	topics  map[formerTopic]*formerProgress // the keys never change
	changed wake.Signal

	mu      sync.Mutex
	session context.Context
	pending map[formerTopic]map[int]bool // the partitions that are owned, and whether each needs a scan
	scanned map[formerPartition]int64    // below this offset nothing is left to take over
}

// formerTopic is a retry topic that a former group has read.
type formerTopic struct{ group, topic string }

type formerPartition struct {
	formerTopic
	partition int
}

// formerProgress is owned by the goroutine that takes over.
type formerProgress struct {
	commits commits   // the last that were seen, since the group may be deleted before its copies are taken
	nextTry time.Time // after a failure

	// What has been reported since the last success, so that no try repeats it.
	told   outcome
	warned bool

	liveSince  time.Time
	warnedLive bool
}

func newTakeover(ctx context.Context, c *client) (*takeover, error) {
	t := &takeover{client: c, topics: make(map[formerTopic]*formerProgress), changed: wake.New(), scanned: make(map[formerPartition]int64)}
	for _, group := range c.FormerGroups {
		g, err := c.log.DescribeGroup(ctx, group)
		if errors.Is(err, errors.ErrUnsupported) {
			c.warn("", fmt.Errorf("former group %q may not be described, so its copies are handled only where this group has not yet passed them; allow this client Describe on that group: %w", group, err))
		} else if err != nil {
			return nil, fmt.Errorf("FormerGroups: %w", err)
		}
		for _, d := range c.Request.Destinations {
			if commits := commitsIn(g, d.Topic); d.Retry && (len(commits) > 0 || slices.Contains(g.Topics, d.Topic)) {
				t.topics[formerTopic{group, d.Topic}] = &formerProgress{commits: commits}
			}
		}
	}
	return t, nil
}

func (t *takeover) covers(group, topic string) bool {
	return t.topics[formerTopic{group, topic}] != nil
}

func (t *takeover) assign(session context.Context, claims []broker.Claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.session, t.pending = session, make(map[formerTopic]map[int]bool)
	for key := range t.topics {
		t.pending[key] = make(map[int]bool)
		for _, c := range claims {
			if c.Topic == key.topic {
				t.pending[key][c.Partition] = true
			}
		}
	}
	t.changed.Send()
}

// passedOver asks for another scan if the former group has written since the last.
func (t *takeover) passedOver(at broker.Position, group string) {
	key := formerTopic{group, at.Topic}
	t.mu.Lock()
	defer t.mu.Unlock()
	if pending, owned := t.pending[key][at.Partition]; owned && !pending && at.Offset >= t.scanned[formerPartition{key, at.Partition}] {
		t.pending[key][at.Partition] = true
		t.changed.Send()
	}
}

func (t *takeover) run(ctx context.Context) {
	for limit := time.Duration(0); t.changed.Wait(ctx, limit); {
		limit = 0
		for key, progress := range t.topics {
			if !t.try(ctx, key, progress) {
				limit = pollInterval
			}
		}
	}
}

// try reports whether nothing is left to do in the topic for now.
func (t *takeover) try(ctx context.Context, key formerTopic, progress *formerProgress) bool {
	t.mu.Lock()
	session, partitions := t.session, t.pending[key]
	needed := slices.Contains(slices.Collect(maps.Values(partitions)), true)
	t.mu.Unlock()
	if !needed || session.Err() != nil {
		return true
	}
	if time.Now().Before(progress.nextTry) {
		return false
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(session, cancel)()

	var result outcome
	g, err := t.log.DescribeGroup(ctx, key.group)
	if commits := commitsIn(g, key.topic); len(commits) > 0 {
		progress.commits = commits
	}
	if err == nil && mayRead(g, key.topic) {
		t.stillLive(key, progress)
		return false
	} else if err == nil {
		err = t.takeTopic(ctx, key, partitions, progress.commits, &result)
	}
	if ctx.Err() != nil {
		err = nil // the next owner goes on
	}
	t.report(key, progress, result, err)
	if err != nil || result.refused > 0 {
		progress.nextTry = time.Now().Add(retryInterval)
		return false
	}
	*progress = formerProgress{commits: progress.commits}
	return true
}

// stillLive reports a takeover that has waited too long for the former group to stop.
func (t *takeover) stillLive(key formerTopic, progress *formerProgress) {
	if progress.liveSince.IsZero() {
		progress.liveSince = time.Now()
	}
	if !progress.warnedLive && time.Since(progress.liveSince) >= rolloutTime {
		progress.warnedLive = true
		t.warn(key.topic, fmt.Errorf("the copies of former group %q are not taken over while one of its members reads the topic; stop those members, or let them handle the copies", key.group))
	}
}

func (t *takeover) report(key formerTopic, progress *formerProgress, result outcome, err error) {
	if result.written > 0 {
		t.TakenOver(key.topic, key.group, result.written)
	}
	if n := result.withoutRoute; n > progress.told.withoutRoute {
		progress.told.withoutRoute = n
		t.Stranded(key.topic, n, fmt.Errorf("%d copies of former group %q in topic %q were not taken over, because this consumer does not have the route that moved them; "+
			"add the route, or list the group in the FormerGroups of a consumer that has it", n, key.group, key.topic))
	}
	if n := result.refused; n > progress.told.refused {
		progress.told.refused = n
		t.Stranded(key.topic, n, fmt.Errorf("%d copies of former group %q in topic %q could not be written again, which is tried once a minute: %w", n, key.group, key.topic, result.refusal))
	}
	if err != nil && !progress.warned {
		progress.warned = true
		t.warn(key.topic, fmt.Errorf("the copies of former group %q could not be taken over, which is tried once a minute: %w", key.group, err))
	}
}

// takeTopic takes over in each of the partitions that is pending.
func (t *takeover) takeTopic(ctx context.Context, key formerTopic, partitions map[int]bool, commits commits, result *outcome) error {
	// A copy that is passed over from here on may lie beyond the spans, and must ask again.
	t.mu.Lock()
	left := maps.Clone(partitions)
	for partition := range partitions {
		partitions[partition] = false
	}
	scanned := maps.Clone(t.scanned)
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.scanned = scanned
		for partition, pending := range left {
			partitions[partition] = partitions[partition] || pending
		}
	}()

	held, err := t.log.Spans(ctx, key.topic)
	if err != nil {
		return err
	}
	for _, span := range held {
		if !left[span.Partition] {
			continue
		}
		id, refusedBefore := formerPartition{key, span.Partition}, result.refused
		span.Start = max(span.Start, scanned[id])
		wants := func(_ *broker.Message, to moveheader.Address) bool { return to.Group == key.group && !to.Due.IsZero() }
		if err := (scan{topic: key.topic, span: span, commits: commits, wants: wants}).run(ctx, t.client, func(copies []found) error {
			return t.rewrite(ctx, key.topic, span.Partition, copies, result)
		}); err != nil {
			return err
		}
		if result.refused == refusedBefore {
			scanned[id], left[span.Partition] = span.End, false
		}
	}
	return nil
}
