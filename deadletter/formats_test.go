package deadletter_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

func int32Bytes(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }
func int64Bytes(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

// told is what a letter's headers tell.
type told struct {
	format                                deadletter.Format
	origin, group, id, text, kind, policy string
	stack                                 string
	attempts                              int
	originMilli, failedMilli              int64
	damage                                []string
}

const (
	recordMilli = 1_700_000_000_000
	noOrigin    = "/-1/-1"
)

var foreign = map[string]struct {
	headers broker.Headers
	want    told
}{
	"Silverback": {
		headers("x-message-id", "m1", "x-failed-attempts", "3", "x-failure-reason", "System.TimeoutException in Shop", "x-source-topic", "T",
			"x-source-partition", "2", "x-source-offset", "41", "x-source-consumer-group-id", "g", "x-source-timestamp", "2024-01-02T03:04:05.6780000Z"),
		told{format: deadletter.Silverback, origin: "T/2/41", group: "g", id: "m1", text: "System.TimeoutException in Shop", attempts: 3, originMilli: 1704164645678},
	},
	"Silverback from MQTT": {headers("x-failed-attempts", "2"), told{format: deadletter.Silverback, origin: noOrigin, attempts: 2}},
	"Spring, after two hops": {
		headers("kafka_dlt-original-topic", "T", "kafka_dlt-original-partition", int32Bytes(2), "kafka_dlt-original-offset", int64Bytes(1<<33),
			"kafka_dlt-original-timestamp", int64Bytes(1234), "kafka_dlt-original-timestamp-type", "CreateTime", "kafka_dlt-original-consumer-group", "g",
			"kafka_dlt-exception-fqcn", "Wrapper", "kafka_dlt-exception-cause-fqcn", "shop.Declined", "kafka_dlt-exception-message", "failed; no",
			"kafka_dlt-exception-stacktrace", "at x", "kafka_deliveryAttempt", int32Bytes(4),
			"kafka_dlt-original-topic", "T2", "kafka_dlt-original-partition", int32Bytes(0), "kafka_dlt-original-offset", int64Bytes(0)),
		told{format: deadletter.Spring, origin: "T/2/8589934592", group: "g", text: "failed; no", kind: "shop.Declined", stack: "at x", attempts: 4, originMilli: 1234},
	},
	"Spring's retry topics": {
		headers("kafka_original-topic", "T", "kafka_original-partition", int32Bytes(1), "kafka_original-offset", int64Bytes(5), "kafka_dlt-original-consumer-group", "g",
			"retry_topic-attempts", int32Bytes(2), "retry_topic-backoff-timestamp", "\x01\x8d\x00\x00\x00\x00", "retry_topic-attempts", "\x04",
			"kafka_exception-fqcn", "Wrapper", "kafka_exception-message", "no"),
		told{format: deadletter.Spring, origin: "T/1/5", group: "g", text: "no", kind: "Wrapper", attempts: 3},
	},
	"Spring, with a key that does not decode": {
		headers("kafka_dlt-key-exception-fqcn", "Deserialization", "kafka_dlt-key-exception-message", "bad key", "kafka_dlt-original-topic", "T"),
		told{format: deadletter.Spring, origin: "T/-1/-1", text: "bad key", kind: "Deserialization"},
	},
	"Spring, damaged": {
		headers("kafka_dlt-original-topic", "T", "kafka_dlt-original-partition", "12", "kafka_dlt-original-offset", "", "kafka_dlt-original-timestamp", int64Bytes(1<<62)),
		told{format: deadletter.Spring, origin: "T/-1/-1", damage: []string{"kafka_dlt-original-timestamp", "kafka_dlt-original-partition", "kafka_dlt-original-offset"}},
	},
	"Kafka Connect": {
		headers("__connect.errors.topic", "T", "__connect.errors.partition", "1", "__connect.errors.offset", "9", "__connect.errors.connector.name", "s3",
			"__connect.errors.task.id", "0", "__connect.errors.stage", "VALUE_CONVERTER", "__connect.errors.class.name", "JsonConverter",
			"__connect.errors.exception.class.name", "DataException", "__connect.errors.exception.message", "bad", "__connect.errors.exception.stacktrace", "at y"),
		told{format: deadletter.KafkaConnect, origin: "T/1/9", group: "connect-s3", text: "bad", kind: "DataException", stack: "at y", policy: "VALUE_CONVERTER"},
	},
	"Kafka Streams": {
		headers("__streams.errors.exception", "java.Boom", "__streams.errors.message", "bad", "__streams.errors.stacktrace", "at z",
			"__streams.errors.topic", "T", "__streams.errors.partition", "0", "__streams.errors.offset", "3"),
		told{format: deadletter.KafkaStreams, origin: "T/0/3", text: "bad", kind: "java.Boom", stack: "at z"},
	},
	"Kafka Streams, with the message after the class": {
		headers("__streams.errors.exception", "java.Boom: bad: worse"),
		told{format: deadletter.KafkaStreams, origin: noOrigin, text: "bad: worse", kind: "java.Boom"},
	},
	"a share group": {
		headers("__dlq.errors.topic", "T", "__dlq.errors.partition", "0", "__dlq.errors.offset", "3", "__dlq.errors.group", "g", "__dlq.errors.delivery.count", "5", "__dlq.errors.message", "rejected"),
		told{format: deadletter.ShareGroup, origin: "T/0/3", group: "g", text: "rejected", attempts: 5},
	},
	"Watermill": {
		headers("reason_poisoned", "bad", "topic_poisoned", "T", "handler_poisoned", "charge", "subscriber_poisoned", "kafka.Subscriber", "_watermill_message_uuid", "u1"),
		told{format: deadletter.Watermill, origin: "T/-1/-1", id: "u1", text: "bad", policy: "charge"},
	},
	"kafka-konsumer": {
		headers("x-error-message", "bad", "x-retry-count", "3", "x-retry-attempt-count", "1", "x-produce-time", "1600000000000000000"),
		told{format: deadletter.KafkaKonsumer, origin: noOrigin, text: "bad", attempts: 4, failedMilli: 1_600_000_000_000},
	},
	"Karafka": {
		headers("source_topic", "T", "source_partition", "1", "source_offset", "2", "source_consumer_group", "g", "source_attempts", "3", "source_trace_id", "t"),
		told{format: deadletter.Karafka, origin: "T/1/2", group: "g", attempts: 3},
	},
	"Karafka before 2.5": {headers("original_topic", "T", "original_partition", "1", "original_offset", "2"), told{format: deadletter.Karafka, origin: "T/1/2"}},
	"SmallRye": {
		headers("dead-letter-reason", "failed", "dead-letter-cause", "timeout", "dead-letter-topic", "T", "dead-letter-partition", "1", "dead-letter-offset", "2"),
		told{format: deadletter.SmallRye, origin: "T/1/2", text: "failed: timeout"},
	},
	"RabbitMQ": {
		headers("x-death", `[{"count":1}]`, "x-first-death-exchange", "", "x-first-death-queue", "T", "x-first-death-reason", "rejected"),
		told{format: deadletter.RabbitMQ, origin: "T/-1/-1", text: "rejected"},
	},
	"no format": {headers("trace", "abc"), told{format: deadletter.Unknown, origin: noOrigin}},
	"damaged numbers and times": {
		headers("x-failed-attempts", "many", "x-source-topic", "T", "x-source-partition", "1", "x-source-offset", "-7", "x-failure-time", "noon", "x-failure-reason", "bad"),
		told{format: deadletter.Silverback, origin: "T/-1/-1", text: "bad", damage: []string{"x-source-offset", "x-failure-time", "x-failed-attempts"}},
	},
	"the last of two frameworks": {
		headers("reason_poisoned", "old", "topic_poisoned", "X", "dead-letter-reason", "new", "dead-letter-topic", "T", "source_topic", "the user's own"),
		told{format: deadletter.SmallRye, origin: "T/-1/-1", text: "new"},
	},
}

func TestEachFormatIsRead(t *testing.T) {
	for name, tc := range foreign {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.b.Append("D", broker.Message{Value: []byte("v"), Headers: tc.headers, Time: time.UnixMilli(recordMilli)})
			l := s.letters(deadletter.Filter{})[0]
			got := told{l.Format, l.Origin.String(), l.Group, l.MessageID, l.Error, l.ErrorType, l.Policy, l.Stack, l.Attempts, 0, 0, l.Damage}
			if !l.OriginTime.IsZero() {
				got.originMilli = l.OriginTime.UnixMilli()
			}
			if l.Failed.UnixMilli() != recordMilli {
				got.failedMilli = l.Failed.UnixMilli()
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestARedriveLeavesNoFrameworksFailureBehind(t *testing.T) {
	for name, tc := range foreign {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			own := headers("b", "1", "a", "", "b", "2")
			s.b.Append("D", broker.Message{Value: []byte("v"), Headers: append(own, tc.headers...)})
			s.do(deadletter.Request{Action: deadletter.Redrive, To: "T"})

			sent := s.b.Messages("T")[0]
			assert.Equal(t, own, sent.Headers[:len(own)])
			asLetter, err := deadletter.New(s.b, deadletter.Config{Topic: "T"})
			require.NoError(t, err)
			l, err := asLetter.Get(t.Context(), sent.Partition, sent.Offset)
			require.NoError(t, err)
			assert.Equal(t, told{id: tc.want.id}, told{id: l.MessageID, text: l.Error, attempts: l.Attempts, damage: l.Damage})
			for _, h := range tc.headers {
				if _, kept := sent.Headers.Lookup(h.Key); kept && name != "the last of two frameworks" {
					assert.Regexp(t, `^(x-source-|x-message-id|_watermill_message_uuid|trace)`, h.Key)
				}
			}
		})
	}
}

func TestOurOwnLetterIsReadWhole(t *testing.T) {
	inScene(t, func(s *scene) {
		produced := time.Now().Add(-time.Hour)
		s.b.Append("T", broker.Message{Value: []byte("v"), Time: produced})
		failed := time.Now()
		s.consume("billing", "T", func(context.Context, broker.Message) error {
			panic(&fs.PathError{Op: "open", Path: "7", Err: fs.ErrNotExist})
		})

		l := s.letters(deadletter.Filter{})[0]
		assert.Equal(s, deadletter.Mulligan, l.Format)
		assert.Equal(s, []string{"T/0/0", "billing", "step 2 (MoveMessage)"}, []string{l.Origin.String(), l.Group, l.Policy})
		assert.Contains(s, l.Pattern(), "open #: file does not exist")
		assert.Contains(s, l.Stack, "formats_test.go")
		assert.NotEmpty(s, l.ErrorType)
		assert.NotEmpty(s, l.MessageID)
		assert.Equal(s, 2, l.Attempts)
		assert.Equal(s, []time.Time{produced.UTC(), failed.UTC(), failed.UTC()}, []time.Time{l.OriginTime, l.FirstFailed, l.Failed})
		assert.Empty(s, l.Damage)
	})
}

// FuzzLetter reads and redrives any headers, given as name, 0xFE, value, 0xFE...
func FuzzLetter(f *testing.F) {
	for _, tc := range foreign {
		var seed []byte
		for _, h := range tc.headers {
			seed = append(append(append(append(seed, h.Key...), 0xfe), h.Value...), 0xfe)
		}
		f.Add(seed)
	}
	f.Add([]byte("x-moved-to\xfeD\xfex-moved-checksum\xfe0000000000000000\xfex-redrive-count\xfe1\xfex-redriven-from\xfeD/0/0@1\xfe"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, m := newScene(t), broker.Message{}
		for parts := bytes.Split(data, []byte{0xfe}); len(parts) > 1; parts = parts[2:] {
			m.Headers = append(m.Headers, broker.Header{Key: string(parts[0]), Value: parts[1]})
		}
		s.b.Append("D", m)
		letters := s.letters(deadletter.Filter{})
		require.Len(t, letters, 1)
		for _, at := range []time.Time{letters[0].Failed, letters[0].FirstFailed, letters[0].OriginTime} {
			_, err := at.UTC().MarshalJSON()
			require.NoError(t, err)
		}
		_, err := s.topic.History(t.Context(), &letters[0])
		require.NoError(t, err)
		if s.do(deadletter.Request{Action: deadletter.Redrive, To: "T", Force: true}).Done == 1 {
			sent := s.b.Messages("T")[0]
			assert.True(t, sent.Moved())
			assert.Equal(t, 1, sent.Attempt())
			assert.Empty(t, sent.Headers.Get(broker.HeaderRetryGroup))
		}
	})
}
