package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/segmentio/kafka-go/protocol/describegroups"
	"github.com/segmentio/kafka-go/protocol/listgroups"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
	"golang.org/x/sync/errgroup"

	"github.com/mulligan/mulligan/broker"
)

// Readers implements [broker.Log]. It knows only the groups that this client
// may describe.
func (b *Broker) Readers(ctx context.Context, topics []string) (readers map[string][]broker.Reader, err error) {
	err = briefly(ctx, func(ctx context.Context) error {
		if err := b.cluster.refresh(ctx, topics...); err != nil {
			return err
		}
		readers = make(map[string][]broker.Reader)
		var mu sync.Mutex
		return b.eachGroup(ctx, func(ctx context.Context, coordinator, group string) error {
			read, err := b.committedIn(ctx, coordinator, group, topics)
			if len(read) == 0 {
				return err
			}
			described, err := call[*describegroups.Response](ctx, b.conns, coordinator, &describegroups.Request{Groups: []string{group}})
			if err != nil {
				return err
			}
			idle := len(described.Groups) == 1 && described.Groups[0].GroupState == "Empty"
			mu.Lock()
			defer mu.Unlock()
			for _, topic := range read {
				readers[topic] = append(readers[topic], broker.Reader{Group: group, Idle: idle})
			}
			return nil
		})
	})
	for _, groups := range readers {
		slices.SortFunc(groups, func(a, b broker.Reader) int { return cmp.Compare(a.Group, b.Group) })
	}
	return readers, err
}

// eachGroup calls visit for every group, a few at a time.
func (b *Broker) eachGroup(ctx context.Context, visit func(ctx context.Context, coordinator, group string) error) error {
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(maxRepairs)
	for _, addr := range b.cluster.view.Load().brokers {
		res, err := call[*listgroups.Response](ctx, b.conns, addr, new(listgroups.Request))
		if err == nil {
			err = codeError(res.ErrorCode, "")
		}
		if err != nil {
			visits.Go(func() error { return fmt.Errorf("list the groups: %w", err) })
			break
		}
		for _, g := range res.Groups {
			visits.Go(func() error { return visit(ctx, addr, g.GroupID) })
		}
	}
	return visits.Wait()
}

// committedIn returns those of topics in which group has a commit.
func (b *Broker) committedIn(ctx context.Context, coordinator, group string, topics []string) ([]string, error) {
	req := &offsetfetch.Request{GroupID: group, Topics: []offsetfetch.RequestTopic{}}
	for _, topic := range topics {
		req.Topics = append(req.Topics, offsetfetch.RequestTopic{Name: topic, PartitionIndexes: partitionsOf(b.cluster.partitions(topic))})
	}
	res, err := call[*offsetfetch.Response](ctx, b.conns, coordinator, req)
	if err != nil {
		return nil, err
	}
	if err := codeError(res.ErrorCode, ""); err != nil && passing(err) {
		return nil, fmt.Errorf("read the commits of group %q: %w", group, err)
	}
	var read []string
	for _, t := range res.Topics {
		if slices.ContainsFunc(t.Partitions, func(p offsetfetch.ResponsePartition) bool { return p.ErrorCode == 0 && p.CommittedOffset >= 0 }) {
			read = append(read, t.Name)
		}
	}
	return read, nil
}
