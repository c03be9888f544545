//go:build unix

package integration_test

import (
	"flag"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/integration_test/internal/workload"
	"github.com/mulligan/mulligan/internal/history"
)

// The defaults are the short form. scripts/fault-campaign.sh sets the full one.
var (
	campaignSeed      = flag.Uint64("campaign.seed", 1, "decides the faults, their order and their victims")
	campaignLength    = flag.Duration("campaign.length", 40*time.Second, "faults begin for this long, and until each kind has happened")
	campaignMessages  = flag.Int("campaign.messages", 20_000, "how many are produced in that time; the rate holds until the last fault is over")
	campaignOrder     = flag.String("campaign.order", "key", "partition, key or none")
	campaignSession   = flag.Duration("campaign.session", 3*time.Second, "the consumers' session timeout")
	campaignHeartbeat = flag.Duration("campaign.heartbeat", 200*time.Millisecond, "the consumers' heartbeat interval")
)

var checkedOrders = map[string]history.Order{"partition": history.ByPartition, "key": history.ByKey, "none": history.Unordered}

// campaign is three consumer processes under traffic, and the means to hurt them.
type campaign struct {
	*scene
	nodes  nodes
	topics workload.Topics
	stream *stream
	posts  []*post

	dir       string // of histories and logs
	histories []string
	remarks   *history.Log
}

func TestTheFaultCampaignLosesNothing(t *testing.T) {
	require.Contains(t, checkedOrders, *campaignOrder, "-campaign.order")
	require.Positive(t, *campaignLength, "-campaign.length")
	require.GreaterOrEqual(t, float64(*campaignMessages)/campaignLength.Seconds(), 100.0,
		"-campaign.messages for each second of -campaign.length: with fewer, a fault may meet no traffic")
	c := newCampaign(t)
	t.Log("seed", *campaignSeed)

	began, random := time.Now(), rand.New(rand.NewPCG(*campaignSeed, 0))
	for round := 0; round == 0 || time.Since(began) < *campaignLength; round++ {
		for _, faults := range schedule(random, round) {
			if round > 0 && time.Since(began) >= *campaignLength {
				break
			}
			c.suffer(faults, time.Since(began))
		}
	}

	c.remarks.Remark("the end")
	produced := c.stream.finish()
	c.awaitNoLag(c.topics.Source, c.topics.Retry)
	for _, p := range c.posts {
		shutDown(p.process)
	}
	t.Logf("%d messages in %v", produced, time.Since(began).Round(time.Second))
	c.judge(produced)
}

func newCampaign(t *testing.T) *campaign {
	t.Helper()
	s, nodes := newNodeScene(t)
	c := &campaign{scene: s, nodes: nodes, topics: workload.TopicsOf(s.name("orders")), dir: t.ArtifactDir()}
	for topic, partitions := range map[string]int{c.topics.Source: 6, c.topics.Retry: 3, c.topics.Dead: 3, c.topics.Notices: 3} {
		s.createTopic(topic, partitions, "min.insync.replicas=2")
		described, err := s.partitionsAt(s.client, topic)
		require.NoError(t, err)
		require.Len(t, described[0].Replicas, 3)
	}
	var err error
	c.remarks, err = history.Create(c.newHistory("faults"))
	require.NoError(t, err)
	t.Cleanup(func() { c.remarks.Close() })

	c.remarks.Remark("the start")
	for _, name := range []string{"a", "b", "c"} {
		p := &post{name: name}
		p.remote, p.network = s.proxied()
		c.staff(p)
		c.posts = append(c.posts, p)
	}
	c.awaitStaffed()
	c.stream = s.stream(c.topics.Source, *campaignMessages, *campaignLength)
	c.awaitProgress()
	return c
}

func (c *campaign) newHistory(name string) string {
	c.histories = append(c.histories, filepath.Join(c.dir, name+".history"))
	return c.histories[len(c.histories)-1]
}

// blow is a fault, and a random number from which it picks its victim.
type blow struct {
	fault
	pick int
}

// schedule returns a round, which has each fault once. In even rounds they come
// alone. In odd ones each has a fault of the other side happen while it lasts.
func schedule(random *rand.Rand, round int) (steps [][]blow) {
	deal := func(faults, others []fault) {
		for _, f := range faults {
			step := []blow{{f, random.IntN(1 << 20)}}
			if round%2 == 1 {
				step = append(step, blow{others[random.IntN(len(others))], random.IntN(1 << 20)})
			}
			steps = append(steps, step)
		}
	}
	deal(consumerFaults, clusterFaults)
	deal(clusterFaults, consumerFaults)
	random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	return steps
}

// suffer carries out a step, and waits until the group is whole and has caught up,
// so that stalls and duplicates count for the step that caused them.
func (c *campaign) suffer(step []blow, at time.Duration) {
	c.t.Helper()
	name := step[0].name
	for _, b := range step[1:] {
		name += " + " + b.name
	}
	c.t.Logf("%v: %s", at.Round(time.Second), name)
	c.remarks.Remark("%s", name)

	var undo []func()
	for _, b := range step {
		undo = append(undo, b.begin(c, b.pick))
	}
	for _, end := range slices.Backward(undo) {
		end()
	}
	c.awaitStaffed()
	c.awaitProgress()
}
