package integration_test

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// figure reads a number from one of the process's files in /proc.
func (p *process) figure(file, name string) int {
	p.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	require.NoError(p.t, err)
	match := regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(text)
	require.NotNil(p.t, match, "%s has no %s", file, name)
	n, err := strconv.Atoi(string(match[1]))
	require.NoError(p.t, err)
	return n
}

func (p *process) peakResident() int {
	p.t.Helper()
	return p.figure("status", "VmHWM") << 10
}

// awaitSated waits until the process has stopped reading and growing, but for
// the little that heartbeats and empty fetches come to.
func (p *process) awaitSated() {
	p.t.Helper()
	var read, peak int
	since := time.Now()
	await(p.t, func() error {
		if r, m := p.figure("io", "rchar"), p.peakResident(); r-read > 1e6 || m-peak > 5e6 {
			read, peak, since = r, m, time.Now()
		}
		return unless(time.Since(since) > 3*time.Second, "it has read %d bytes and holds %d, and goes on", read, peak)
	})
}

// backlog returns a topic of 32 partitions with 2^20 records, each with its own
// key and a value that is size times "m".
func (s *scene) backlog(size int, codec kgo.CompressionCodec) string {
	s.t.Helper()
	const partitions = 32
	orders := s.name("orders")
	_, err := s.admin.CreateTopic(s.ctx(), partitions, 1, nil, orders) // one replica spares the disk
	require.NoError(s.t, err)
	s.awaitPartitions(orders, partitions)

	producer := s.newClient(kgo.ProducerBatchCompression(codec), kgo.MaxBufferedRecords(1<<16), kgo.ProducerLinger(time.Second))
	value := bytes.Repeat([]byte("m"), size)
	records := make([]*kgo.Record, 1<<15)
	for sent := 0; sent < 1<<20; sent += len(records) {
		for i := range records {
			records[i] = &kgo.Record{Partition: int32(i % partitions), Key: strconv.AppendInt(nil, int64(sent+i), 10), Value: value}
		}
		s.produceWith(producer, orders, records...)
	}
	return orders
}

func TestABacklogBehindABlockedHandlerStaysOnTheBroker(t *testing.T) {
	slow(t)
	for name, tc := range map[string]struct {
		size  int
		codec kgo.CompressionCodec
	}{
		"1 GiB":            {1 << 10, kgo.NoCompression()},
		"1 GiB compressed": {1 << 10, kgo.ZstdCompression()},
		"tiny messages":    {1, kgo.NoCompression()},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSoloScene(t)
			orders := s.backlog(tc.size, tc.codec)
			workers := map[string]*process{
				"held by partition": s.as("a").spawn(orders, "-hold", "m"),
				"held by key":       s.as("b").spawn(orders, "-hold", "m", "-order", "key"),
				"waiting by key":    s.as("c").spawn(orders, "-bad", "m", "-backoff", "1h", "-order", "key"),
			}

			for how, p := range workers {
				p.log.await("offset=0")
				p.awaitSated()
				peak := p.peakResident()
				t.Logf("%s: at most %d MB resident", how, peak/1e6)
				assert.Less(t, peak, int(200e6), how)
			}
		})
	}
}
