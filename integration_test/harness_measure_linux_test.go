package integration_test

import (
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var fullSize = flag.Bool("full-size", false, "run the TestLimit tests at the sizes of docs/limits.md")

// sized returns short, or full under -full-size.
func sized(short, full int) int {
	if *fullSize {
		return full
	}
	return short
}

// outcome is what a program that ran to its end did and took.
type outcome struct {
	out, remarks string
	err          error
}

// measure runs a program to its end, and checks its peak resident memory. The
// scene must be solo.
func (s *scene) measure(what string, most int, pkg string, args ...string) outcome {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "peak")
	args = append([]string{file, program(s.t, pkg)}, args...)
	peak := program(s.t, "./peak")
	cmd := exec.CommandContext(s.ctx(), peak, args...)
	var out, remarks strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &remarks
	began := time.Now()
	err := cmd.Run()
	text, _ := os.ReadFile(file)
	bytes, errPeak := strconv.Atoi(string(text))
	require.NoError(s.t, errPeak, "%s did not end: %v: %s", what, err, &remarks)
	s.report(what, began, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), bytes, most)
	return outcome{out.String(), remarks.String(), err}
}

func (s *scene) measureDLQ(most int, topic string, args ...string) outcome {
	s.t.Helper()
	return s.measure("dlq "+args[0], most, "../cmd/mulligan",
		append(append([]string{"dlq"}, args...), "--brokers", strings.Join(s.kafka.Brokers, ","), "--topic", topic)...)
}

// reportOn is for a process that still runs.
func (s *scene) reportOn(p *process, what string, began time.Time, most int) {
	s.t.Helper()
	const userField, systemField, tick = 13, 14, 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid))
	require.NoError(s.t, err)
	fields := strings.Fields(string(stat))
	user, _ := strconv.Atoi(fields[userField])
	system, _ := strconv.Atoi(fields[systemField])
	s.report(what, began, time.Duration(user+system)*tick, p.peakResident(), most)
}

func (s *scene) report(what string, began time.Time, cpu time.Duration, peak, most int) {
	s.t.Helper()
	s.t.Logf("%-14s %6.2f s, %5.2f s of CPU, %4d MB", what, time.Since(began).Seconds(), cpu.Seconds(), peak/1e6)
	assert.Less(s.t, peak, most, "peak resident bytes of %s", what)
}

// onEmbedded returns the scene on an embedded cluster of its own, which can have
// many leaders, and stores batches that Kafka would refuse.
func (s *scene) onEmbedded(brokers int) *scene {
	s.t.Helper()
	c, err := kfake.NewCluster(kfake.NumBrokers(brokers))
	require.NoError(s.t, err)
	s.t.Cleanup(c.Close)
	other := *s
	other.kafka.Brokers = c.ListenAddrs()
	other.client = s.newClient(kgo.SeedBrokers(c.ListenAddrs()...))
	other.admin = kadm.NewClient(other.client)
	return &other
}

// roomyTopic takes large batches. One replica spares the disk.
func (s *scene) roomyTopic(name string, partitions int) string {
	s.t.Helper()
	_, err := s.admin.CreateTopic(s.ctx(), int32(partitions), 1, map[string]*string{"max.message.bytes": new("67108864")}, s.name(name))
	require.NoError(s.t, err)
	s.awaitPartitions(s.name(name), partitions)
	return s.name(name)
}

// encodeRecords returns the records of a batch, not compressed.
func encodeRecords(count int, record kmsg.Record) (records []byte) {
	var body []byte
	for i := range count {
		record.OffsetDelta, record.Length = int32(i), 0
		body = record.AppendTo(body[:0])
		record.Length = int32(len(body) - 1)
		records = record.AppendTo(records)
	}
	return records
}

// sealBatch returns a batch of count records, which a codec has made into data.
func sealBatch(codec kgo.CompressionCodecType, count int, data []byte) []byte {
	const beforeLength, beforeChecksum = 12, 21
	now := time.Now().UnixMilli()
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: int16(codec), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, LastOffsetDelta: int32(count - 1), NumRecords: int32(count), Records: data,
	}
	wire := b.AppendTo(nil)
	b.Length, b.CRC = int32(len(wire)-beforeLength), int32(crc32.Checksum(wire[beforeChecksum:], crc32.MakeTable(crc32.Castagnoli)))
	return b.AppendTo(nil)
}

// produceBatch writes a batch, as it is, to every partition.
func (s *scene) produceBatch(topic string, batch []byte) {
	s.t.Helper()
	s.ends(topic) // every leader is ready
	topics, err := s.admin.ListTopics(s.ctx(), topic)
	require.NoError(s.t, err)
	for _, p := range topics[topic].Partitions {
		req := kmsg.NewPtrProduceRequest()
		req.Acks, req.TimeoutMillis = -1, 30_000
		req.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.Partition, Records: batch}}}}
		res, err := req.RequestWith(s.ctx(), s.client.Broker(int(p.Leader)))
		require.NoError(s.t, err)
		require.Zero(s.t, res.Topics[0].Partitions[0].ErrorCode)
	}
}
