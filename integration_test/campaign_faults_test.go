//go:build unix

package integration_test

import (
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/stretchr/testify/require"
)

// fault is one kind of harm. Between them, begin and the function that it returns
// fail the test unless the harm is seen to have its effect.
type fault struct {
	name  string
	begin func(c *campaign, pick int) (end func())
}

var consumerFaults = []fault{
	{"consumer killed", replaced((*process).kill)},
	{"consumer shut down", replaced(shutDown)},
	{"consumer frozen", (*campaign).freeze},
	{"link reset", (*campaign).reset},
	{"link cut", severed(linkDown)},
	{"link silent", severed(linkSilent)},
}

var clusterFaults = []fault{
	{"leader killed", downed(func(n nodes, id int32) { n.kill(id) }, (*campaign).someLeader)},
	{"coordinator killed", downed(func(n nodes, id int32) { n.kill(id) }, func(c *campaign, _ int) int32 { return c.nodes.coordinator() })},
	{"broker shut down", downed(nodes.stop, (*campaign).someLeader)},
	{"leaders moved", (*campaign).moveLeaders},
	{"coordinator moved", (*campaign).moveCoordinator},
	{"partitions added", (*campaign).addPartitions},
}

func (c *campaign) somePost(pick int) *post { return c.posts[pick%len(c.posts)] }

// replaced ends a process and starts the next at once, as a supervisor would.
func replaced(finish func(*process)) func(*campaign, int) func() {
	return func(c *campaign, pick int) func() {
		p := c.somePost(pick)
		old := p.client()
		finish(p.process)
		c.staff(p)
		return func() { c.awaitGone(old) }
	}
}

// freeze wakes its victim only once others have committed past all that it holds.
func (c *campaign) freeze(pick int) func() {
	p := c.somePost(pick)
	require.NoError(c.t, p.cmd.Process.Signal(syscall.SIGSTOP))
	return func() {
		c.awaitGone(p.client())
		c.awaitProgress()
		require.NoError(c.t, p.cmd.Process.Signal(syscall.SIGCONT))
	}
}

// reset closes a consumer's connections, and refuses the first few new ones.
func (c *campaign) reset(pick int) func() {
	network := c.somePost(pick).network
	network.set(linkDown)
	before := network.dials.Load()
	await(c.t, func() error { return unless(network.dials.Load() >= before+5, "the consumer does not dial again") })
	return func() { network.set(linkUp) }
}

// severed keeps a consumer from every broker until it is evicted.
func severed(state link) func(*campaign, int) func() {
	return func(c *campaign, pick int) func() {
		p := c.somePost(pick)
		p.network.set(state)
		return func() {
			c.awaitGone(p.client())
			p.network.set(linkUp)
		}
	}
}

func (c *campaign) someLeader(pick int) int32 {
	leaders := c.nodes.leaders(c.topics.Source)
	return leaders[int32(pick%len(leaders))]
}

// downed takes a node away until the others have all its roles and the group makes
// progress without it. It then brings the node back in sync.
func downed(finish func(nodes, int32), choose func(*campaign, int) int32) func(*campaign, int) func() {
	return func(c *campaign, pick int) func() {
		id := choose(c, pick)
		finish(c.nodes, id)
		return func() {
			await(c.t, func() error {
				leaders := slices.AppendSeq([]int32{c.nodes.coordinator()}, maps.Values(c.nodes.leaders(c.topics.Source)))
				return unless(!slices.Contains(leaders, id), "node %d still leads or coordinates", id)
			})
			c.awaitProgress()
			c.nodes.start(id)
		}
	}
}

func (c *campaign) moveLeaders(int) func() {
	for _, topic := range []string{c.topics.Source, c.topics.Retry, c.topics.Dead, c.topics.Notices} {
		c.nodes.moveLeader(topic)
	}
	return func() {}
}

func (c *campaign) moveCoordinator(int) func() {
	old := c.nodes.coordinator()
	c.nodes.moveLeader("__consumer_offsets")
	await(c.t, func() error { return unless(c.nodes.coordinator() != old, "node %d is still the coordinator", old) })
	return func() {}
}

// addPartitions ends once the group holds the new ones of the topics that it reads.
func (c *campaign) addPartitions(int) func() {
	want := map[string]int{}
	for _, topic := range []string{c.topics.Source, c.topics.Retry, c.topics.Dead} {
		want[topic] = len(c.nodes.leaders(topic)) + 1
		added, err := c.admin.UpdatePartitions(c.ctx(), want[topic], topic)
		require.NoError(c.t, errors.Join(err, added.Error()))
		c.awaitPartitions(topic, want[topic])
	}
	delete(want, c.topics.Dead)
	return func() {
		c.awaitGroup(func(r roster) error {
			held := map[string]int{}
			for _, counts := range r {
				for topic, n := range counts {
					held[topic] += n
				}
			}
			return unless(maps.Equal(held, want), "the group holds %v, want %v", held, want)
		})
	}
}
