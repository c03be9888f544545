package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// rebalanceWait is how long a plan waits, in all, for groups to say what they read.
const rebalanceWait = 5 * time.Second

// cluster is what the broker that takes the copies says of its topics and groups.
// It asks once about each.
type cluster struct {
	outlet broker.Broker
	topics map[string]*target
	groups map[string]*broker.Group // nil if the broker does not tell
	waited time.Duration
}

// target is a topic that copies may go to.
type target struct {
	exists bool

	readers    []broker.Reader
	readersErr error // why they are unknown

	compacted    bool
	compactedErr error // why that is unknown, on a broker that has compaction
}

func newCluster(outlet broker.Broker) *cluster {
	return &cluster{outlet: outlet, topics: make(map[string]*target), groups: make(map[string]*broker.Group)}
}

func (c *cluster) topic(ctx context.Context, name string) (t *target, err error) {
	if t = c.topics[name]; t != nil {
		return t, nil
	}
	t = &target{readersErr: errors.ErrUnsupported}
	if t.exists, err = c.outlet.HasTopic(ctx, name); err != nil {
		return nil, fmt.Errorf("the destination: %w", err)
	}
	if log, ok := c.outlet.(broker.Log); ok && t.exists {
		var readers map[string][]broker.Reader
		readers, t.readersErr = log.Readers(ctx, []string{name})
		t.readers = readers[name]
	}
	if inspector, ok := c.outlet.(broker.Inspector); ok && t.exists {
		if t.compacted, t.compactedErr = inspector.IsCompacted(ctx, name); t.compactedErr != nil && !errors.Is(t.compactedErr, errors.ErrUnsupported) {
			return nil, fmt.Errorf("the destination: %w", t.compactedErr)
		}
	}
	c.topics[name] = t
	return t, context.Cause(ctx)
}

// group returns nil if the broker does not tell.
func (c *cluster) group(ctx context.Context, name string) (*broker.Group, error) {
	inspector, ok := c.outlet.(broker.Inspector)
	if g, known := c.groups[name]; known || !ok || name == "" {
		return g, nil
	}
	g, err := inspector.DescribeGroup(ctx, name)
	if errors.Is(err, errors.ErrUnsupported) {
		c.groups[name] = nil
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("the group that failed: %w", err)
	}
	c.groups[name] = &g
	return &g, nil
}

// reading is whether a group reads a topic.
type reading uint8

const (
	noEvidence  reading = iota // the broker knows of no reader at all, or does not tell
	reads                      // its members do, or it is stopped and has a commit there
	readsNoMore                // its members do not, or it has no commit there and others have
	undecided                  // it has commits in other topics, and its members do not say what they read
)

func (c *cluster) reading(ctx context.Context, group, topic string) (reading, error) {
	t, err := c.topic(ctx, topic)
	if err != nil || group == "" {
		return noEvidence, err
	}
	for {
		g, err := c.group(ctx, group)
		if err != nil {
			return noEvidence, err
		}
		if r := readingOf(g, group, topic, t.readers); r != undecided || c.waited >= rebalanceWait {
			return r, nil
		}
		const step = rebalanceWait / 10
		if c.waited += step; !pace.Sleep(ctx, step) {
			return noEvidence, context.Cause(ctx)
		}
		delete(c.groups, group)
	}
}

// readingOf goes by the members' subscriptions before the commits, since a commit
// stays for days after the last member has stopped reading its topic.
func readingOf(g *broker.Group, group, topic string, readers []broker.Reader) reading {
	running := g != nil && g.Members > 0
	switch {
	case running && slices.Contains(g.Topics, topic):
		return reads
	case running && g.Topics != nil:
		return readsNoMore
	case running && slices.ContainsFunc(g.Commits, func(c broker.Claim) bool { return c.Topic != topic }):
		return undecided
	case slices.ContainsFunc(readers, func(r broker.Reader) bool { return r.Group == group }):
		return reads
	case len(readers) > 0:
		return readsNoMore
	}
	return noEvidence
}
