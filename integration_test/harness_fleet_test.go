package integration_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
)

// build is a version of a service, which a fleet can run many times.
type build struct {
	name    string
	start   func(clientID string) (stop func())
	handled atomic.Int64
}

// mulliganBuild runs config, and counts what it handles.
func (s *scene) mulliganBuild(config consumer.Config) *build {
	b := &build{name: "mulligan"}
	config.Observer = func(ev consumer.Event) {
		if ev.Kind == consumer.Handled {
			b.handled.Add(1)
		}
	}
	b.start = func(clientID string) func() {
		return s.with(func(c *kafka.Config) { c.ClientID = clientID }).startWith(config).stop
	}
	return b
}

// readerBuild runs kafka-go's usual loop: fetch, handle or dead-letter, commit.
func (s *scene) readerBuild(topics []string, dead string, handle func(value []byte) error) *build {
	b := &build{name: "reader"}
	b.start = func(clientID string) func() {
		reader := kafkago.NewReader(kafkago.ReaderConfig{
			Brokers: s.kafka.Brokers, GroupID: s.group, GroupTopics: topics,
			Dialer:         &kafkago.Dialer{ClientID: clientID, Timeout: patience},
			SessionTimeout: s.kafka.SessionTimeout, HeartbeatInterval: s.kafka.HeartbeatInterval,
			CommitInterval: 50 * time.Millisecond, MaxWait: 100 * time.Millisecond, JoinGroupBackoff: 100 * time.Millisecond,
		})
		ctx, cancel := context.WithCancel(s.t.Context())
		var loop sync.WaitGroup
		loop.Go(func() {
			defer reader.Close()
			for ctx.Err() == nil {
				m, err := reader.FetchMessage(ctx)
				if err != nil {
					continue // a shutdown, or a rebalance that the Reader gets over by itself
				}
				if handle(m.Value) == nil {
					b.handled.Add(1)
				} else if s.client.ProduceSync(s.t.Context(), &kgo.Record{Topic: dead, Key: m.Key, Value: m.Value}).FirstErr() != nil {
					return
				}
				assert.NoError(s.t, reader.CommitMessages(context.WithoutCancel(ctx), m))
			}
		})
		s.t.Cleanup(loop.Wait)
		return func() {
			cancel()
			loop.Wait()
		}
	}
	return b
}

// fleet is a group whose members come and go one at a time.
type fleet struct {
	*generations
	pods    []pod // the leader is first, while two builds run
	started int
	mixed   map[string]int // generations with both builds, by the leader's build
}

type pod struct {
	*build
	clientID string
	stop     func()
}

func (s *scene) fleet() *fleet {
	return &fleet{generations: s.watchGenerations(), mixed: map[string]int{}}
}

func (f *fleet) add(b *build) {
	f.t.Helper()
	f.started++
	clientID := fmt.Sprint(b.name, "-", f.started)
	f.pods = append(f.pods, pod{b, clientID, b.start(clientID)})
	f.settle()
}

func (f *fleet) remove(i int) {
	f.t.Helper()
	f.pods[i].stop()
	f.pods = slices.Delete(f.pods, i, i+1)
	f.settle()
}

// settle waits for the rebalance, and then until each build does some work.
func (f *fleet) settle() {
	f.t.Helper()
	latest := f.await(each(f.pods, func(p pod) string { return p.clientID })...)
	leader := slices.IndexFunc(f.pods, func(p pod) bool { return p.clientID == latest.leader })
	if len(f.pods) == 0 {
		return
	}
	require.NotEqual(f.t, -1, leader, "%+v", latest)
	f.pods[0], f.pods[leader] = f.pods[leader], f.pods[0]

	wants := map[*build]int64{}
	for _, p := range f.pods {
		wants[p.build] = p.handled.Load() + 20
	}
	for b, want := range wants {
		awaitCount(f.t, int(want), func() int { return int(b.handled.Load()) })
	}
	if len(wants) > 1 {
		f.mixed[f.pods[0].name]++
	}
}

// roll replaces each member of one build by one of another, with a member of
// lead as the group's leader.
func (f *fleet) roll(from, to, lead *build) {
	f.t.Helper()
	size := len(f.pods)
	if lead == to {
		// A leader stays until it leaves, and Kafka then picks any member. Only
		// one that has been alone is sure to lead.
		f.add(to)
		for len(f.pods) > 1 {
			f.remove(slices.IndexFunc(f.pods, func(p pod) bool { return p.build == from }))
		}
		for len(f.pods) < size {
			f.add(from)
		}
	}
	for i := size - 1; i >= 0; i-- {
		if f.pods[i].build == from {
			f.add(to)
			require.Equal(f.t, lead.name, f.pods[0].name, "who leads, by the coordinator's record")
			f.remove(i)
		}
	}
}

func (f *fleet) stop() {
	f.t.Helper()
	for _, p := range f.pods {
		p.stop()
	}
	f.pods = nil
	f.await()
}
