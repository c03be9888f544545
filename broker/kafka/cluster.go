package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

const (
	// lookupTimeout bounds a request that any broker can answer from memory.
	lookupTimeout = 5 * time.Second

	// hedgeAfter is how long one broker gets before the next is asked as well.
	hedgeAfter = 500 * time.Millisecond
)

// cluster remembers the brokers and the leaders of partitions.
type cluster struct {
	conns *pool
	seeds []string

	answered atomic.Pointer[string] // the broker to ask first
	view     atomic.Pointer[view]
	updating sync.Mutex
}

// view is an immutable picture of the cluster.
type view struct {
	brokers    []string
	controller string
	topics     map[string]topicView
}

type topicView struct {
	err      error
	leaders  []string // addresses by partition; empty where there is none
	replicas int
	asked    time.Time
}

func newCluster(conns *pool, seeds []string) *cluster {
	c := &cluster{conns: conns, seeds: seeds}
	c.answered.Store(&seeds[0])
	c.view.Store(&view{topics: map[string]topicView{}})
	return c
}

func (c *cluster) topic(name string) topicView { return c.view.Load().topics[name] }

// partitions returns 0 for a topic that is missing or was never looked up.
func (c *cluster) partitions(topic string) int { return len(c.topic(topic).leaders) }

func (c *cluster) leader(topic string, partition int) (addr string, err error) {
	t := c.topic(topic)
	switch {
	case t.err != nil:
		return "", t.err
	case partition >= len(t.leaders):
		return "", kafkago.UnknownTopicOrPartition
	case t.leaders[partition] == "":
		return "", kafkago.LeaderNotAvailable
	}
	return t.leaders[partition], nil
}

// refresh looks the topics up again. What is wrong with one is in its view.
func (c *cluster) refresh(ctx context.Context, topics ...string) error {
	asked := time.Now()
	// A nil list would ask for every topic.
	res, err := askAny[*metadata.Response](ctx, c, &metadata.Request{TopicNames: append([]string{}, topics...)})
	if err != nil {
		return err
	}
	c.updating.Lock()
	defer c.updating.Unlock()
	next := &view{topics: maps.Clone(c.view.Load().topics)}
	addrs := make(map[int32]string, len(res.Brokers))
	for _, b := range res.Brokers {
		addrs[b.NodeID] = address(b.Host, b.Port)
		next.brokers = append(next.brokers, addrs[b.NodeID])
	}
	next.controller = addrs[res.ControllerID]
	for _, t := range res.Topics {
		if next.topics[t.Name].asked.After(asked) {
			continue // a later answer came first
		}
		v := topicView{err: codeError(t.ErrorCode, ""), leaders: make([]string, len(t.Partitions)), asked: asked}
		for _, p := range t.Partitions {
			if p.PartitionIndex >= 0 && int(p.PartitionIndex) < len(v.leaders) {
				v.leaders[p.PartitionIndex] = addrs[p.LeaderID]
				v.replicas = len(p.ReplicaNodes)
			}
		}
		next.topics[t.Name] = v
	}
	c.view.Store(next)
	return nil
}

// refreshAfter refreshes a topic unless someone has since the given time, so
// that many partitions which fail together make one request.
func (c *cluster) refreshAfter(ctx context.Context, topic string, since time.Time) error {
	if c.topic(topic).asked.After(since) {
		return nil
	}
	return c.refresh(ctx, topic)
}

// askAny returns the first answer to a request that changes nothing. It starts
// with the broker that answered last, and a silent one only delays the next.
func askAny[Response protocol.Message](ctx context.Context, c *cluster, req protocol.Message) (res Response, err error) {
	return askAmong[Response](ctx, c, slices.Concat([]string{*c.answered.Load()}, c.view.Load().brokers, c.seeds), req)
}

// checkAdvertised fails if a seed has answered, and none of the brokers that it
// names can be reached.
func (c *cluster) checkAdvertised(ctx context.Context) error {
	if err := c.refresh(ctx); err != nil {
		return err
	}
	if _, err := askAmong[*metadata.Response](ctx, c, c.view.Load().brokers, &metadata.Request{TopicNames: []string{}}); err != nil {
		return fmt.Errorf("no broker answers where the cluster says it is (see its advertised.listeners): %w", err)
	}
	return nil
}

func askAmong[Response protocol.Message](ctx context.Context, c *cluster, candidates []string, req protocol.Message) (res Response, err error) {
	var addrs []string
	for _, addr := range candidates {
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	type answer struct {
		addr string
		res  Response
		err  error
	}
	answers := make(chan answer, len(addrs))
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var errs []error
	for next := 0; len(errs) < len(addrs); {
		var hedge <-chan time.Time
		if next < len(addrs) {
			addr := addrs[next]
			asking.Go(func() {
				res, err := callWithin[Response](ctx, c.conns, addr, lookupTimeout, req)
				answers <- answer{addr, res, err}
			})
			next, hedge = next+1, time.After(hedgeAfter)
		}
		select {
		case <-hedge:
		case a := <-answers:
			if a.err == nil {
				c.answered.Store(&a.addr)
				return a.res, nil
			}
			errs = append(errs, a.err)
		}
	}
	return res, fmt.Errorf("cannot reach the cluster: %w", errors.Join(errs...))
}

func address(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
