package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/errorpolicy"
)

var hourAgo = time.Now().Add(-time.Hour)

// minutely returns a topic with m0 to m4, stamped a minute apart from hourAgo.
func (s *scene) minutely() string {
	s.t.Helper()
	orders := s.topic("orders", 1)
	for i, r := range numbered(0, 5, 1) {
		r.Timestamp = hourAgo.Add(time.Duration(i) * time.Minute)
		s.produce(orders, r)
	}
	return orders
}

// truncate deletes the records of partition 0 below offset, as retention does.
func (s *scene) truncate(topic string, offset int64) {
	s.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	deleted, err := s.admin.DeleteRecords(s.ctx(), offsets)
	require.NoError(s.t, err)
	require.NoError(s.t, deleted.Error())
}

// starts says what each start reads of a minutely topic that has lost m0 and m1.
var starts = map[string]struct {
	start kafka.Start
	want  []string
}{
	"earliest":           {kafka.Start{}, []string{"m2", "m3", "m4"}},
	"latest":             {kafka.Latest(), nil},
	"a time":             {kafka.At(hourAgo.Add(150 * time.Second)), []string{"m3", "m4"}},
	"a time yet to come": {kafka.At(hourAgo.Add(24 * time.Hour)), nil},
}

func TestANewGroupStartsWhereItIsTold(t *testing.T) {
	t.Parallel()
	for name, tc := range starts {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.kafka.StartAt = tc.start
			orders, h := s.minutely(), s.succeeding()
			s.truncate(orders, 2)

			m := s.start(orders, h)
			s.awaitCommit(orders, 5)
			m.stop()
			assert.Equal(t, tc.want, h.seen())

			s.send(orders, "while it was down")
			s.start(orders, h)
			s.awaitCommit(orders, 6)
			assert.Equal(t, []string{"while it was down"}, h.seen()[len(tc.want):])
		})
	}
}

func TestAGroupOutOfRangeResumesWhereItIsToldAndSaysSo(t *testing.T) {
	t.Parallel()
	for name, tc := range starts {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.kafka.OutOfRange = tc.start
			orders, h := s.minutely(), s.succeeding()
			s.commit(orders, 1)
			s.truncate(orders, 2)

			m := s.start(orders, h)
			s.awaitCommit(orders, 5)
			m.stop()

			assert.Equal(t, tc.want, h.seen())
			assert.NotEmpty(t, m.log.lines("level=ERROR", orders))
		})
	}
}

func TestAStartOfFailStopsTheConsumer(t *testing.T) {
	t.Parallel()
	t.Run("with no commit", func(t *testing.T) {
		s := newScene(t)
		s.kafka.StartAt = kafka.Fail()
		orders, h := s.minutely(), s.succeeding()

		assert.ErrorContains(t, s.start(orders, h).wait(), orders)
		assert.Empty(t, h.calls())
	})
	t.Run("out of range", func(t *testing.T) {
		s := newScene(t)
		s.kafka.OutOfRange = kafka.Fail()
		orders, h := s.minutely(), s.succeeding()
		s.commit(orders, 1)
		s.truncate(orders, 2)

		assert.ErrorContains(t, s.start(orders, h).wait(), orders)
		assert.Empty(t, h.calls())
		s.assertCommit(orders, 1)
	})
}

func TestARetryTopicIsReadFromItsStartWhateverStartAtSays(t *testing.T) {
	s := newScene(t)
	s.kafka.StartAt = kafka.Latest()
	orders, later := s.topic("orders", 1), s.topic("later", 1)
	s.send(later, "waiting")
	h := s.succeeding()

	s.start(orders, h, viaRetryTopic(later, 1), errorpolicy.Skip())
	s.awaitCommit(later, 1)

	assert.Equal(t, []string{"waiting"}, h.seen())
}

func TestANewPartitionIsReadFromItsStart(t *testing.T) {
	s := newScene(t)
	s.kafka.StartAt = kafka.Latest()
	orders, h := s.minutely(), s.succeeding()
	m := s.start(orders, h)
	s.awaitCommit(orders, 5)

	added, err := s.admin.CreatePartitions(s.ctx(), 1, orders)
	require.NoError(t, err)
	require.NoError(t, added.Error())
	began := time.Now()
	s.awaitPartitions(orders, 2)
	s.produceWith(s.newClient(), orders, &kgo.Record{Partition: 1, Value: []byte("new")})
	s.awaitNoLag(orders)
	m.stop()

	assert.Equal(t, []string{"new"}, h.seen())
	assert.Less(t, time.Since(began), 30*time.Second)
}
