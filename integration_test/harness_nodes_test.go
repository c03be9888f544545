package integration_test

import (
	"errors"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var allNodes = []int32{1, 2, 3}

// nodes stops and starts the brokers of a cluster from scripts/kafka.sh.
type nodes struct {
	s    *scene
	port string
}

// newNodeScene returns a solo scene, whose nodes all run again when it ends.
func newNodeScene(t *testing.T) (*scene, nodes) {
	t.Helper()
	slow(t)
	needs(t, len(cluster.brokers) == len(allNodes), "scripts/kafka.sh start --nodes 3")
	n := nodes{port: scripted(t, "PORT"), s: newSoloScene(t)}
	t.Cleanup(func() { n.start(allNodes...) })
	return n.s, n
}

func (n nodes) stop(id int32) {
	n.s.t.Helper()
	n.run("stop-node", id)
}

func (n nodes) kill(ids ...int32) {
	n.s.t.Helper()
	n.run("kill-node", ids...)
}

// start returns once every partition has all its replicas in sync again.
func (n nodes) start(ids ...int32) {
	n.s.t.Helper()
	n.run("start-node", ids...)
	await(n.s.t, func() error {
		for _, seed := range n.s.client.SeedBrokers() {
			resp, err := kmsg.NewPtrMetadataRequest().RequestWith(n.s.ctx(), seed)
			if err != nil {
				return err
			}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					if err := unless(len(p.ISR) == len(p.Replicas), "%s/%d has %v in sync", *topic.Topic, p.Partition, p.ISR); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
}

// run acts on the nodes at once, since none comes up without a quorum.
func (n nodes) run(command string, ids ...int32) {
	n.s.t.Helper()
	results := make(chan error, len(ids))
	for _, id := range ids {
		go func() {
			out, err := exec.Command("../scripts/kafka.sh", command, strconv.Itoa(int(id)), "--port", n.port).CombinedOutput()
			results <- unless(err == nil, "%s %d: %v\n%s", command, id, err, out)
		}()
	}
	for range ids {
		require.NoError(n.s.t, <-results)
	}
}

// leaders returns the node that leads each partition, or -1 where none does.
func (n nodes) leaders(topic string) map[int32]int32 {
	n.s.t.Helper()
	leaders := map[int32]int32{}
	await(n.s.t, func() error {
		partitions, err := n.s.partitionsAt(n.s.client, topic)
		for _, p := range partitions {
			leaders[p.Partition] = p.Leader
		}
		return errors.Join(err, unless(len(partitions) > 0, "%s has no partitions", topic))
	})
	return leaders
}

func (n nodes) coordinator() (id int32) {
	n.s.t.Helper()
	await(n.s.t, func() error {
		found := n.s.admin.FindGroupCoordinators(n.s.ctx(), n.s.group)[n.s.group]
		id = found.NodeID
		return found.Err
	})
	return id
}

// moveLeader hands each partition to the next node, with no connection closing.
func (n nodes) moveLeader(topic string) {
	n.s.t.Helper()
	replicas, want := map[int32][]int32{}, map[int32]int32{}
	for partition, old := range n.leaders(topic) {
		require.Contains(n.s.t, allNodes, old, "the leader of %s/%d", topic, partition)
		next := old%3 + 1
		replicas[partition], want[partition] = []int32{next, next%3 + 1, old}, next
	}
	await(n.s.t, func() error {
		assigned, err := n.s.admin.AlterPartitionAssignments(n.s.ctx(), map[string]map[int32][]int32{topic: replicas})
		return errors.Join(err, assigned.Error())
	})

	elect := kmsg.NewPtrElectLeadersRequest()
	elect.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: slices.Collect(maps.Keys(want))}}
	await(n.s.t, func() error {
		resp, err := elect.RequestWith(n.s.ctx(), n.s.client)
		if err != nil {
			return err
		}
		got := n.leaders(topic)
		return unless(maps.Equal(got, want), "the leaders of %s are %v, want %v: %v", topic, got, want, kerr.ErrorForCode(resp.ErrorCode))
	})
}
