package kafka

import (
	"bufio"
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/recordbatch"
)

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	got, err := addresses([]string{" a:1, b:2,", "c\r\n", "[::1]", "[::1]:3"})
	require.NoError(t, err)
	assert.Equal(t, []string{"a:1", "b:2", "c:9092", "[::1]:9092", "[::1]:3"}, got)

	for addr, want := range map[string]string{"": "no broker address", "SSL://a:1": "has a scheme", "app:hunter@a:1": "a broker address has a login", "a:b": "not host:port", "a:1;b:2": "not host:port", "a:70000": "not host:port"} {
		_, err := New(Config{Brokers: []string{addr}})
		assert.ErrorContains(t, err, want, addr)
	}
}

func TestNewReportsEveryMistakeAtOnce(t *testing.T) {
	_, err := New(Config{Brokers: []string{"a"}, SessionTimeout: time.Second, HeartbeatInterval: time.Second, RebalanceTimeout: 30, Compression: 9, StartAt: At(time.Time{})})
	for _, want := range []string{"HeartbeatInterval (1s) must be shorter", "RebalanceTimeout is 30ns", "no codec", "before 1970"} {
		assert.ErrorContains(t, err, want)
	}
}

func fetchResponse(version int16) []byte {
	res := kmsg.FetchResponse{Version: version, Topics: []kmsg.FetchResponseTopic{{Topic: "T", Partitions: []kmsg.FetchResponseTopicPartition{
		{Partition: 1, HighWatermark: 9, LastStableOffset: 7, RecordBatches: []byte("records"),
			AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 3, FirstOffset: 4}}},
		{Partition: 2, ErrorCode: 6, LastStableOffset: -1},
	}}}}
	return res.AppendTo(make([]byte, 8))
}

func readAll(frame []byte, version int16) (got []fetchedPartition, err error) {
	err = readFetchResponse(bufio.NewReader(bytes.NewReader(frame)), version, len(frame), 1<<20, func(p fetchedPartition) { got = append(got, p) })
	return got, err
}

func TestEveryVersionOfAFetchResponseIsRead(t *testing.T) {
	for version := int16(4); version <= 11; version++ {
		got, err := readAll(fetchResponse(version), version)
		require.NoError(t, err)
		assert.Equal(t, []fetchedPartition{
			{Fetched: recordbatch.Fetched{Topic: "T", Partition: 1, Records: []byte("records"), Aborted: []recordbatch.Aborted{{ProducerID: 3, FirstOffset: 4}}}, end: 7},
			{Fetched: recordbatch.Fetched{Topic: "T", Partition: 2}, err: codeError(6, "")},
		}, got)
	}
}

func TestAPartitionWhoseBatchDidNotFitAsksForMore(t *testing.T) {
	f := newFetcher(&session{subscription: &subscription{Broker: new(Broker)}, claims: make([]broker.Claim, 1), live: t.Context()})
	r := &read{maxBytes: 16 << 10, expansion: 1, asked: time.Now()}
	asksAfter := func(end int64) int32 {
		require.False(t, f.receive(r, fetchedPartition{end: end}))
		return r.wireBytes()
	}
	assert.EqualValues(t, 16<<10, asksAfter(0), "at the end of its log")
	assert.EqualValues(t, 32<<10, asksAfter(1))
	for range 10 {
		asksAfter(1)
	}
	assert.EqualValues(t, maxGuessBytes, asksAfter(1))
}
