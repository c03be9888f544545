package consumer

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/stranded"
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

// subscribe has each broker check what the consumer will ask of it, and starts the
// search for stranded copies.
func (r *run) subscribe() (broker.Subscription, error) {
	destinations := r.destinations()
	for i, b := range r.outlets {
		if i == own {
			continue
		}
		for j := range destinations[i] {
			destinations[i][j].Notify = r.report.notice
		}
		if err := b.Prepare(r.wanted, destinations[i]); err != nil {
			return nil, fmt.Errorf("the broker given to Via: %w", err)
		}
	}
	req := broker.Request{Group: r.cfg.Group, Destinations: destinations[own], Metadata: r.cfg.CrashGuard, Notify: r.report.notice}
	for _, route := range r.routes {
		req.Topics, req.InPlaceWait = append(req.Topics, route.Topics...), max(req.InPlaceWait, route.inPlaceWait())
	}
	sub, err := r.broker.Subscribe(r.wanted, req)
	if err != nil {
		return nil, err
	}
	if r.stranded, err = stranded.Start(r.wanted, stranded.Config{
		Broker: r.broker, FormerGroups: r.cfg.FormerGroups, Request: req,
		Stranded: func(topic string, count int, err error) {
			r.report.emit(&Event{Kind: CopiesStranded, Topic: topic, Count: count, Err: err})
		},
		TakenOver: func(topic, _ string, count int) {
			r.report.emit(&Event{Kind: CopiesTakenOver, Topic: topic, Count: count})
		},
	}); err != nil {
		return nil, errors.Join(err, sub.Close(r.wanted))
	}
	return sub, nil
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
