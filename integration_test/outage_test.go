package integration_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/errorpolicy"
)

// flow is a member under a steady stream of messages, of which a tenth are bad.
type flow struct {
	s            *scene
	orders, dead string
	h            *recorder
	m            *member
	good, bad    []string
}

func isBad(value string) bool { return strings.HasSuffix(value, "7") }

// flow starts the member, and returns once the first messages are through.
func (s *scene) flow(partitions int) *flow {
	s.t.Helper()
	f := &flow{s: s, orders: s.topic("orders", partitions), dead: s.topic("dead", partitions)}
	f.h = s.handler(func(c call) error {
		time.Sleep(2 * time.Millisecond) // so that a fault finds work under way
		return declineIf(isBad(c.value))
	})
	f.m = s.start(f.orders, f.h, retry(1), errorpolicy.MoveMessage(f.dead))
	f.feed(30)
	s.awaitNoLag(f.orders)
	return f
}

func (f *flow) feed(n int) {
	f.s.t.Helper()
	sent := len(f.good) + len(f.bad)
	records := numbered(sent, sent+n, len(f.s.ends(f.orders)))
	for _, r := range records {
		r.Key = r.Value
		if isBad(string(r.Value)) {
			f.bad = append(f.bad, string(r.Value))
		} else {
			f.good = append(f.good, string(r.Value))
		}
	}
	f.s.produce(f.orders, records...)
}

// through lets a fault happen with work under way, and waits until that and
// later work is done.
func (f *flow) through(fault func()) {
	f.s.t.Helper()
	f.feed(1200)
	fault()
	f.feed(30)
	f.s.awaitNoLag(f.orders)
}

func (f *flow) assertNothingLost() {
	f.s.t.Helper()
	f.m.stop()
	handled, letters := f.h.handled(), values(f.s.read(f.dead))
	assert.Empty(f.s.t, missing(f.good, handled), "not handled")
	assert.Empty(f.s.t, missing(f.bad, letters), "not dead-lettered")
	assert.Empty(f.s.t, missing(letters, f.bad), "dead-lettered although good")
	f.s.t.Logf("%d duplicates in %d", len(handled)+len(letters)-len(f.good)-len(f.bad), len(f.good)+len(f.bad))
}

func TestAClusterThatIsAwayIsWaitedForWithPacedReconnects(t *testing.T) {
	remote, network := newScene(t).proxied()
	f := remote.flow(30) // the pace must not grow with the partitions

	f.through(func() {
		network.set(linkDown)
		f.m.log.await("level=WARN", "unavailable")
		before := network.dials.Load()
		time.Sleep(remote.kafka.SessionTimeout + 2*time.Second) // the fault's length
		dials := network.dials.Load() - before
		t.Log(dials, "connections in the outage")
		assert.Positive(t, dials)
		assert.Less(t, dials, int64(250))
		network.set(linkUp)
	})

	f.assertNothingLost()
}

func TestASilentNetworkIsNoticedAndOutlasted(t *testing.T) {
	remote, network := newScene(t).proxied()
	f := remote.flow(3)

	f.through(func() {
		network.set(linkSilent)
		f.m.log.await("level=WARN", "unavailable")
		network.set(linkUp)
	})

	f.assertNothingLost()
}

func TestLeadersMoveUnderARunningMember(t *testing.T) {
	s, nodes := newNodeScene(t)
	f := s.flow(1)

	f.through(func() {
		for range allNodes {
			nodes.moveLeader(f.orders)
			nodes.moveLeader(f.dead)
			f.h.awaitCalls(len(f.h.calls()) + 100)
			f.feed(100)
		}
	})

	f.assertNothingLost()
	assert.Equal(t, f.good, f.h.handled(), "each once, in order")
}

func TestTheCoordinatorIsKilled(t *testing.T) {
	s, nodes := newNodeScene(t)
	f := s.flow(3)
	coordinator := nodes.coordinator()

	f.through(func() { nodes.kill(coordinator) })
	f.through(func() { nodes.start(coordinator) })

	f.assertNothingLost()
}

func TestEveryBrokerIsRestartedInTurn(t *testing.T) {
	s, nodes := newNodeScene(t)
	s.kafka.Brokers = cluster.brokers[:1] // the rest must be learnt, and remembered
	f := s.flow(3)

	for _, id := range allNodes {
		f.through(func() { nodes.stop(id) })
		f.through(func() { nodes.start(id) })
	}

	f.assertNothingLost()
}

func TestTheWholeClusterIsKilledAndComesBack(t *testing.T) {
	s, nodes := newNodeScene(t)
	f := s.flow(3)

	f.through(func() {
		nodes.kill(allNodes...)
		f.m.log.await("level=WARN", "unavailable")
		nodes.start(allNodes...)
	})

	f.assertNothingLost()
}

func TestAMoveWaitsForEnoughReplicas(t *testing.T) {
	s, nodes := newNodeScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1, fmt.Sprint("min.insync.replicas=", len(allNodes)))
	h := s.failing()
	nodes.stop(1)
	s.send(orders, "m0")

	m := s.start(orders, h, errorpolicy.MoveMessage(dead))
	m.log.await("write failed", dead, "replicas")
	s.assertCommit(orders, 0)
	nodes.start(1)
	s.awaitCommit(orders, 1)
	m.stop()

	assert.Equal(t, []string{"m0"}, values(s.read(dead)))
}
