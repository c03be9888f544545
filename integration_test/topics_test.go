package integration_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

const week = 7 * 24 * time.Hour

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// topicNotices collects what a broker says of unsafe topics.
type topicNotices struct {
	mu      sync.Mutex
	byTopic map[string][]string
}

func (n *topicNotices) add(notice broker.Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if notice.Kind == broker.UnsafeTopic {
		if n.byTopic == nil {
			n.byTopic = make(map[string][]string)
		}
		n.byTopic[notice.Topic] = append(n.byTopic[notice.Topic], notice.Err.Error())
	}
}

// subscribe returns a subscription, and the notices of its start by topic.
func (s *scene) subscribe(sources []string, destinations ...broker.Destination) (broker.Subscription, map[string][]string) {
	s.t.Helper()
	var notices topicNotices
	sub, err := s.newKafkaBroker().Subscribe(s.ctx(), broker.Request{Group: s.group, Topics: sources, Destinations: destinations, Notify: notices.add})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, sub.Close(s.ctx())) })
	return sub, notices.byTopic
}

func moveTo(topic string, sources ...string) broker.Destination {
	return broker.Destination{Topic: topic, Sources: sources, Moves: true}
}

func (s *scene) assertSettings(topic string, want map[string]string) {
	s.t.Helper()
	s.awaitTopic(topic)
	for key, value := range want {
		assert.Equal(s.t, value, s.setting(topic, key), "%s of %s", key, topic)
	}
}

// awaitTopic waits until every broker knows a topic that the code under test made.
func (s *scene) awaitTopic(topic string) {
	s.t.Helper()
	await(s.t, func() error {
		for _, seed := range s.client.SeedBrokers() {
			if partitions, err := s.partitionsAt(seed, topic); err != nil || len(partitions) == 0 {
				return unless(false, "%s is unknown to a broker: %v", topic, err)
			}
		}
		return nil
	})
}

func newCreatingScene(t *testing.T) *scene {
	t.Helper()
	s := newScene(t)
	s.kafka.CreateTopics = true
	return s
}

func TestACreatedDestinationIsAsDurableAsEachOfItsSources(t *testing.T) {
	needs(t, cluster.embedded == nil, "real Kafka, which has all these settings")
	s := newCreatingScene(t)
	orders := s.topic("orders", 2, "min.insync.replicas=3", "retention.bytes=1000000", "unclean.leader.election.enable=true", "flush.ms=500")
	refunds := s.topic("refunds", 3, "retention.ms=-1", "flush.messages=1", sizeLimit(5_000_000))
	dead := s.name("dead")

	_, notices := s.subscribe([]string{orders, refunds}, moveTo(dead, orders, refunds))

	assert.Empty(t, notices)
	s.awaitPartitions(dead, 3)
	s.assertSettings(dead, map[string]string{
		"min.insync.replicas": "3", "unclean.leader.election.enable": "false", "flush.ms": "500", "flush.messages": "1",
		"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete", "max.message.bytes": strconv.Itoa(5_000_000 + 64<<10),
	})
}

func TestACreatedDestinationKeepsRecordsAtLeastAsLongAsItsSource(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ source, dead, retry string }{
		"for ever":     {"retention.ms=-1", "-1", "-1"},
		"compact only": {"cleanup.policy=compact", "-1", "-1"},
		"centuries":    {"retention.ms=9223372036854775807", "-1", "-1"},
		"long":         {"retention.ms=" + millis(5*week), millis(5 * week), millis(5*week + time.Hour)},
		"short":        {"retention.ms=60000", millis(week), millis(week + time.Hour)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCreatingScene(t)
			orders, later, dead := s.topic("orders", 1, c.source), s.name("later"), s.name("dead")
			retry := moveTo(later, orders)
			retry.Retry, retry.Wait = true, time.Hour

			_, notices := s.subscribe([]string{orders}, retry, moveTo(dead, orders))

			assert.Empty(t, notices)
			s.assertSettings(dead, map[string]string{"retention.ms": c.dead, "cleanup.policy": "delete"})
			s.assertSettings(later, map[string]string{"retention.ms": c.retry, "cleanup.policy": "delete"})
		})
	}
}

func TestADeadLetterTopicThatARouteReadsIsCreatedAsADestination(t *testing.T) {
	s := newCreatingScene(t)
	orders, dead, parked, ping, pong := s.topic("orders", 2, "retention.ms=-1"), s.name("dead"), s.name("parked"), s.name("ping"), s.name("pong")

	_, notices := s.subscribe([]string{dead, orders, ping, pong},
		moveTo(parked, dead), moveTo(dead, orders), moveTo(ping, pong), moveTo(pong, orders, ping))

	for _, topic := range []string{dead, parked, ping, pong} {
		s.awaitPartitions(topic, 2)
		s.assertSettings(topic, map[string]string{"retention.ms": "-1"})
	}
	assert.Empty(t, notices)
}

func TestADestinationWithNoSourceOnItsClusterIsCreatedToKeepEverything(t *testing.T) {
	s := newCreatingScene(t)
	dead := s.name("dead")
	require.NoError(t, s.newKafkaBroker().Prepare(s.ctx(), []broker.Destination{moveTo(dead)}))
	s.assertSettings(dead, map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "min.insync.replicas": strconv.Itoa(min(len(cluster.brokers), 2))})
}

func TestAWeakerDestinationIsReportedAtStart(t *testing.T) {
	needs(t, cluster.embedded == nil, "real Kafka, which has all these settings")
	t.Parallel()
	for _, c := range []struct{ setting, source, destination string }{
		{"min.insync.replicas", "2", "1"},
		{"unclean.leader.election.enable", "false", "true"},
		{"flush.messages", "1", "1000"},
		{"flush.ms", "1", "1000"},
		{"retention.ms", "-1", "86400000"},
		{"retention.ms", "1000", "0"},
		{"retention.bytes", "-1", "1000000"},
		{"retention.bytes", "2000000", "1000000"},
		{"max.message.bytes", "5000000", "1000000"},
	} {
		t.Run(c.setting, func(t *testing.T) {
			s := newScene(t)
			strong, weak := c.setting+"="+c.source, c.setting+"="+c.destination
			orders, refunds, dead := s.topic("orders", 1, weak), s.topic("refunds", 1, strong), s.topic("dead", 1, weak)

			_, notices := s.subscribe([]string{orders, refunds}, moveTo(dead, orders, refunds))
			require.Len(t, notices, 1)
			require.Len(t, notices[dead], 1)
			for _, part := range []string{dead, refunds, strong, weak, "set its " + c.setting + " to " + c.source} {
				assert.Contains(t, notices[dead][0], part)
			}

			_, notices = s.subscribe([]string{orders}, moveTo(dead, orders), moveTo(refunds, orders))
			assert.Empty(t, notices, "one is equal, and one stronger")
		})
	}
}

func TestADestinationWithFewerReplicasIsReportedAndNoneIsCreated(t *testing.T) {
	s := newCreatingScene(t)
	orders, dead, created := s.topic("orders", 1), s.name("dead"), s.name("created")
	if len(cluster.brokers) > 1 {
		_, err := s.admin.CreateTopic(s.ctx(), 1, 1, nil, dead)
		require.NoError(t, err)
		s.awaitTopic(dead)
	}

	_, notices := s.subscribe([]string{orders}, moveTo(dead, orders), moveTo(created, orders))

	assert.Empty(t, notices[created])
	if len(cluster.brokers) > 1 {
		require.Len(t, notices[dead], 1)
		assert.Contains(t, notices[dead][0], "replication.factor=1")
	}
}

func TestAWeakerDestinationIsAWarningOfTheConsumer(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1, "cleanup.policy=compact"), s.topic("dead", 1)
	m := s.start(orders, s.succeeding(), errorpolicy.MoveMessage(dead))
	m.log.await("level=WARN", dead, "set its retention.ms to -1")
	m.stop()
}

func TestPrepareReportsToEachDestination(t *testing.T) {
	s := newScene(t)
	var ofLimited, ofPlain topicNotices
	limited, plain := moveTo(s.topic("limited", 1, "retention.bytes=1000000")), moveTo(s.topic("plain", 1))
	limited.Notify, plain.Notify = ofLimited.add, ofPlain.add

	require.NoError(t, s.newKafkaBroker().Prepare(s.ctx(), []broker.Destination{limited, plain}))

	require.Len(t, ofLimited.byTopic[limited.Topic], 1)
	assert.Contains(t, ofLimited.byTopic[limited.Topic][0], "set its retention.bytes to -1")
	assert.Empty(t, ofPlain.byTopic)
}

func TestAJournalIsAsDurableAsItsTopicAndHasNoSizeLimit(t *testing.T) {
	s := newScene(t)
	b, dead, journal := s.newKafkaBroker(), s.topic("dead", 2, "min.insync.replicas=3", "retention.bytes=1000000"), s.name("journal")

	require.NoError(t, b.PrepareJournal(s.ctx(), journal, dead))
	s.awaitPartitions(journal, 1)
	s.assertSettings(journal, map[string]string{"min.insync.replicas": "3", "retention.ms": "-1", "retention.bytes": "-1"})

	limited := s.topic("limited", 1, "retention.ms=-1", "retention.bytes=1000000")
	assert.ErrorContains(t, b.PrepareJournal(s.ctx(), limited, dead), "set its retention.bytes to -1")
}

func (s *scene) setRetention(topic string, retention time.Duration) {
	s.t.Helper()
	_, err := s.admin.AlterTopicConfigs(s.ctx(), []kadm.AlterConfig{{Name: "retention.ms", Value: new(millis(retention))}}, topic)
	require.NoError(s.t, err)
}

func TestRetentionIsReadAgainAtEachJoin(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1, "retention.ms=-1")
	sub, _ := s.subscribe([]string{orders})
	for _, retention := range []time.Duration{time.Hour, time.Minute} {
		s.setRetention(orders, retention)
		await(t, func() error {
			session, err := sub.Join(s.ctx())
			require.NoError(t, err)
			return unless(session.Claims()[0].Retention == retention, "the claim is %+v", session.Claims()[0])
		})
	}
}

func TestAChangeOfRetentionEndsTheSession(t *testing.T) {
	slow(t)
	s := newScene(t)
	orders, refunds := s.topic("orders", 1), s.topic("refunds", 1)
	changed, _ := s.subscribe([]string{orders})
	unchanged, _ := s.as("other").subscribe([]string{refunds})
	steady, err := unchanged.Join(s.ctx())
	require.NoError(t, err)
	session, err := changed.Join(s.ctx())
	require.NoError(t, err)

	s.setRetention(orders, time.Hour)

	receive(t, session.Context().Done(), "the session to end")
	require.ErrorIs(t, context.Cause(session.Context()), broker.ErrRevoked)
	session, err = changed.Join(s.ctx())
	require.NoError(t, err)
	assert.Equal(t, time.Hour, session.Claims()[0].Retention)
	assert.NoError(t, steady.Context().Err())
}

type writeOutcome chan error

func (r writeOutcome) Done(err error)                               { r <- err }
func (writeOutcome) Shrink(m broker.Message) (broker.Message, bool) { return m, false }

func TestARecordThatKafkaRefusesIsInvalidAndFailsAlone(t *testing.T) {
	needs(t, cluster.embedded == nil, "real Kafka, which checks records")
	s := newScene(t)
	compacted := s.topic("compacted", 1, "cleanup.policy=compact")
	w := s.newKafkaBroker().NewWriter(nil)
	defer w.Close()
	var outcomes []writeOutcome
	for _, key := range [][]byte{[]byte("a"), []byte("b"), nil, []byte("c"), nil, []byte("d")} {
		outcomes = append(outcomes, make(writeOutcome, 1))
		w.Write(broker.Message{Topic: compacted, Key: key, Value: key}, outcomes[len(outcomes)-1])
	}
	for i, outcome := range outcomes {
		if err := receive(t, outcome, "a receipt"); i == 2 || i == 4 {
			assert.ErrorIs(t, err, broker.ErrInvalidMessage)
		} else {
			assert.NoError(t, err)
		}
	}
	assert.Equal(t, []string{"a", "b", "c", "d"}, values(s.read(compacted)))
}
