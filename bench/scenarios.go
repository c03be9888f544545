package main

import (
	"slices"
	"time"

	"github.com/mulligan/mulligan/bench/peer"
	"github.com/mulligan/mulligan/bench/trial"
)

// A contender is a peer, or a limit that no peer can be expected to reach.
type contender struct {
	title string
	run   trial.Peer
	java  string // in place of run, a folder of jvm
	limit bool
}

const (
	mulligan  = "mulligan"
	franzLoop = "franz-loop"
	franzBest = "franz-best"
	kafkaGo   = "kafka-go"
	watermill = "watermill"
	spring    = "spring"
	parallel  = "parallel-consumer"
	bareFetch = "limit-fetch"
	barePool  = "limit-pool"
)

var contenders = map[string]contender{
	mulligan:  {title: "Mulligan", run: peer.Mulligan},
	franzLoop: {title: "franz-go loop", run: peer.FranzLoop},
	franzBest: {title: "franz-go at its best", run: peer.FranzBest},
	kafkaGo:   {title: "kafka-go Reader loop", run: peer.KafkaGo},
	watermill: {title: "Watermill 1.5.1", run: peer.Watermill},
	spring:    {title: "Spring Kafka 4.2.0", java: "spring"},
	parallel:  {title: "Parallel Consumer 0.5.3.3", java: "parallel"},
	bareFetch: {title: "limit: a bare fetch", run: peer.BareFetch, limit: true},
	barePool:  {title: "limit: a bare pool", run: peer.BarePool, limit: true},
}

// A route is the way from a peer to the brokers.
type route int

const (
	direct route = iota
	overTLS
	delayed // three brokers, each behind a delaying proxy
)

type scenario struct {
	name, title string
	shape       shape
	task        trial.Task
	peers       []string
	route       route

	// exactly is how many messages every peer reads. With 0, each reads what it
	// can in the time of a run.
	exactly int64
	// tenfold names the scenario that has a tenth of this one's work.
	tenfold string
}

var standard = shape{partitions: 8, keys: 10_007, valueBytes: 200, messages: 6_000_000}

// with returns the standard shape, changed.
func with(messages int64, change func(*shape)) shape {
	s := standard
	s.messages = messages
	change(&s)
	return s
}

func headline() []scenario {
	var (
		all   = []string{mulligan, franzLoop, franzBest, kafkaGo, watermill, spring, parallel}
		loops = []string{mulligan, franzLoop, franzBest}
		keyed = []string{mulligan, franzBest, parallel, barePool}
	)
	slow := func(concurrency int) trial.Task {
		return trial.Task{Order: trial.ByKey, Concurrency: concurrency, Sleep: 5 * time.Millisecond}
	}
	const live = 2 * time.Second
	feed := with(10_000*int64(live/time.Second), func(s *shape) { s.badKeys = true })
	byKey := trial.Task{Order: trial.ByKey, Concurrency: 64}
	liveByKey := byKey
	liveByKey.Live = live
	stuck := liveByKey
	stuck.FailPercent, stuck.Policy, stuck.Wait = 1, trial.Stuck, 100*time.Millisecond

	return []scenario{
		{name: "none", title: "None fail", shape: standard, peers: append(slices.Clip(all), bareFetch)},
		{name: "1pct", title: "1% fail", shape: standard, task: trial.Task{FailPercent: 1}, peers: all},
		{name: "all", title: "All fail", shape: standard, task: trial.Task{FailPercent: 100}, peers: all},
		{name: "5ms-256", title: "5 ms handler, by key, 256 at once", shape: standard, task: slow(256), peers: append(slices.Clip(all), barePool)},
		{name: "5ms-4096", title: "5 ms handler, by key, 4,096 at once", shape: standard, task: slow(4096), peers: keyed},
		{name: "by-key", title: "Instant handler, by key", shape: standard, task: byKey, peers: loops},
		{name: "latency", title: "10,000 a second", shape: feed, task: trial.Task{Live: live}, peers: []string{mulligan, franzLoop}},
		{name: "latency-by-key", title: "10,000 a second, by key", shape: feed, task: liveByKey, peers: []string{mulligan}},
		{name: "latency-stuck", title: "10,000 a second, by key, 1% of keys stuck", shape: feed, task: stuck, peers: []string{mulligan}},
		{
			name: "idle", title: "Idle, 100 partitions", shape: with(100, func(s *shape) { s.partitions = 100 }),
			task: trial.Task{Idle: 2 * time.Second}, peers: []string{mulligan, franzLoop}, exactly: 100,
		},
	}
}

func wide() []scenario {
	var list []scenario
	add := func(s scenario) {
		if s.shape == (shape{}) {
			s.shape = standard
		}
		// Where nothing fails and order is by partition, the two are the same loop.
		s.peers = []string{mulligan, franzBest}
		if s.task.FailPercent == 0 && s.task.Order == trial.ByPartition {
			s.peers[1] = franzLoop
		}
		s.name = "wide/" + s.name
		list = append(list, s)
	}
	const size = 3_000_000
	add(scenario{name: "1-partition", title: "1 partition", shape: with(size, func(s *shape) { s.partitions = 1 })})
	add(scenario{name: "200-partitions", title: "200 partitions", shape: with(size, func(s *shape) { s.partitions = 200 })})
	add(scenario{name: "20B", title: "20-byte values", shape: with(2*size, func(s *shape) { s.valueBytes = 20 })})
	add(scenario{name: "100KB", title: "100 KB values", shape: with(12_000, func(s *shape) { s.valueBytes = 100_000 })})
	for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		messages := int64(2_000_000)
		if codec == "gzip" {
			messages /= 2
		}
		add(scenario{name: codec, title: codec, shape: with(messages, func(s *shape) { s.codec = codec })})
	}
	add(scenario{name: "singles", title: "One record a batch", shape: with(200_000, func(s *shape) { s.singles = true })})
	add(scenario{
		name: "hot-key", title: "One hot key, by key", shape: with(size, func(s *shape) { s.partitions, s.keys = 1, 1 }),
		task: trial.Task{Order: trial.ByKey, Concurrency: 64},
	})
	add(scenario{name: "tls", title: "TLS", route: overTLS})
	replicated := with(1_500_000, func(*shape) {})
	add(scenario{name: "delay", title: "Three brokers, 4 ms round trip", shape: replicated, route: delayed})
	add(scenario{name: "delay-1pct", title: "Three brokers, 4 ms round trip, 1% fail", shape: replicated, route: delayed, task: trial.Task{FailPercent: 1}})
	add(scenario{name: "json", title: "JSON", task: trial.Task{JSON: true}})
	add(scenario{name: "timeout", title: "ExecutionTimeout", task: trial.Task{Timeout: 10 * time.Second}})
	add(scenario{name: "batch", title: "Batch handler", task: trial.Task{Batch: true}})
	add(scenario{name: "retry-topic", title: "Retry topic, 10% fail once", task: trial.Task{FailPercent: 10, Policy: trial.RetryTopic, Wait: 10 * time.Millisecond}})
	add(scenario{name: "publish", title: "Move and Publish, all fail", task: trial.Task{FailPercent: 100, Policy: trial.Publish}})
	add(scenario{name: "log-flood", title: "Skip and log, all fail", task: trial.Task{FailPercent: 100, Policy: trial.Skip}})

	// Mulligan's default bound lets about 15,000 of these wait at once. franz-go has none.
	waiting := trial.Task{Memory: 512 << 20, Order: trial.Unordered, FailPercent: 100, Policy: trial.RetryOnce, Wait: time.Second}
	for _, pair := range []scenario{
		{name: "waiting", title: "All wait 1 s for a retry", task: waiting, exactly: 10_000},
		{name: "scale-none", title: "None fail", exactly: 400_000},
		{name: "scale-all", title: "All fail", task: trial.Task{FailPercent: 100}, exactly: 40_000},
	} {
		add(pair)
		pair.tenfold = "wide/" + pair.name
		pair.name, pair.title, pair.exactly = pair.name+"-x10", pair.title+", ten times as many", pair.exactly*10
		add(pair)
	}
	return list
}
