package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"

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
			members, _, err := b.members(ctx, coordinator, group)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, topic := range read {
				readers[topic] = append(readers[topic], broker.Reader{Group: group, Idle: members == 0})
			}
			return nil
		})
	})
	for _, groups := range readers {
		slices.SortFunc(groups, func(a, b broker.Reader) int { return cmp.Compare(a.Group, b.Group) })
	}
	return readers, markUnsupported(err)
}

// eachGroup calls visit for every group, a few at a time.
func (b *Broker) eachGroup(ctx context.Context, visit func(ctx context.Context, coordinator, group string) error) error {
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(maxRepairs)
	for _, addr := range b.cluster.view.Load().brokers {
		groups, err := b.listGroups(ctx, addr)
		if err != nil {
			visits.Go(func() error { return err })
			break
		}
		for _, group := range groups {
			visits.Go(func() error { return visit(ctx, addr, group) })
		}
	}
	return visits.Wait()
}

// committedIn returns those of topics in which group has a commit.
func (b *Broker) committedIn(ctx context.Context, coordinator, group string, topics []string) ([]string, error) {
	asked := []offsetfetch.RequestTopic{}
	for _, topic := range topics {
		asked = append(asked, offsetfetch.RequestTopic{Name: topic, PartitionIndexes: partitionsOf(b.cluster.partitions(topic))})
	}
	commits, err := b.commits(ctx, coordinator, group, asked)
	if err != nil && !denied(err) {
		return nil, err
	}
	var read []string
	for _, c := range commits {
		read = append(read, c.Topic)
	}
	return slices.Compact(read), nil
}
