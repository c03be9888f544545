package integration_test

import (
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// generation is the outcome of one rebalance. Members go by their client ids.
type generation struct {
	number  int32
	leader  string
	members []string // sorted
}

// generations follows what the coordinator itself writes about the scene's
// group in __consumer_offsets. No request tells a generation or its leader.
type generations struct {
	*scene
	mu  sync.Mutex
	all []generation
}

// watchGenerations must be called before the group's first member starts.
func (s *scene) watchGenerations() *generations {
	s.t.Helper()
	needs(s.t, cluster.embedded == nil, "a broker that keeps its groups in __consumer_offsets")
	s.committed("") // a new cluster creates the topic at the first such request
	client := s.newClient(kgo.ConsumeTopics("__consumer_offsets"), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ConsumeResetOffset(kgo.NewOffset().AfterMilli(time.Now().Add(-10*time.Second).UnixMilli())))
	g := &generations{scene: s}
	var reading sync.WaitGroup
	s.t.Cleanup(reading.Wait)
	reading.Go(func() {
		for s.t.Context().Err() == nil {
			client.PollFetches(s.t.Context()).EachRecord(g.note)
		}
	})
	return g
}

func (g *generations) note(r *kgo.Record) {
	const groupMetadata = 2 // the other kinds of key are commits and newer protocols
	var key kmsg.GroupMetadataKey
	var value kmsg.GroupMetadataValue
	if key.ReadFrom(r.Key) != nil || key.Version != groupMetadata || key.Group != g.group || value.ReadFrom(r.Value) != nil {
		return
	}
	next := generation{number: value.Generation}
	for _, m := range value.Members {
		next.members = append(next.members, m.ClientID)
		if value.Leader != nil && m.MemberID == *value.Leader {
			next.leader = m.ClientID
		}
	}
	slices.Sort(next.members)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.all = append(g.all, next)
}

// await returns the latest generation, once it has exactly these members.
func (g *generations) await(members ...string) (latest generation) {
	g.t.Helper()
	await(g.t, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if len(g.all) > 0 {
			latest = g.all[len(g.all)-1]
		}
		return unless(slices.Equal(latest.members, slices.Sorted(slices.Values(members))), "the group is %+v, want %v", latest, members)
	})
	return latest
}
