package consumer

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

// outlets are the brokers that a consumer writes to: its own, and those of Via.
type outlets []broker.Broker

const own = 0

// indexOf adds b if it is new.
func (out *outlets) indexOf(b broker.Broker) int {
	if b == nil {
		return own
	}
	i := slices.IndexFunc(*out, func(known broker.Broker) bool { return reflect.ValueOf(b).Comparable() && known == b })
	if i < 0 {
		i, *out = len(*out), append(*out, b)
	}
	return i
}

// subscribe has each broker check what the consumer will ask of it.
func (c *Consumer) subscribe(ctx context.Context, notify func(broker.Notice)) (broker.Subscription, error) {
	destinations := c.destinations()
	for i, b := range c.outlets {
		if i == own {
			continue
		}
		if err := b.Prepare(ctx, destinations[i]); err != nil {
			return nil, fmt.Errorf("the broker given to Via: %w", err)
		}
	}
	req := broker.Request{Group: c.cfg.Group, Destinations: destinations[own], Metadata: c.cfg.CrashGuard, Notify: notify}
	for _, r := range c.routes {
		req.Topics = append(req.Topics, r.Topics...)
	}
	return c.broker.Subscribe(ctx, req)
}

// destinations returns where the chains may write, by outlet.
func (c *Consumer) destinations() [][]broker.Destination {
	all := make([][]broker.Destination, len(c.outlets))
	find := func(r *route, outlet int, name string) *broker.Destination {
		i := slices.IndexFunc(all[outlet], func(d broker.Destination) bool { return d.Topic == name })
		if i < 0 {
			i, all[outlet] = len(all[outlet]), append(all[outlet], broker.Destination{Topic: name})
		}
		d := &all[outlet][i]
		if outlet == own {
			d.Sources = slices.Compact(slices.Sorted(slices.Values(append(d.Sources, r.Topics...))))
		}
		return d
	}
	for _, r := range c.routes {
		for i, step := range r.OnError.Steps() {
			if step.Action == errorpolicy.ActionMove {
				d := find(r, r.steps[i].outlet, step.Topic)
				d.Moves, d.Retry, d.Wait = true, d.Retry || step.RetryTopic, max(d.Wait, step.LongestWait)
			}
			for j, n := range step.Notifications {
				find(r, r.steps[i].noteOutlets[j], n.Topic)
			}
		}
	}
	return all
}
