package integration_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// shape is a load. Each partition gets a message that fails, and one behind it
// that succeeds.
type shape struct {
	partitions, headers, valueBytes int
	most                            int // resident bytes of any process
}

func TestLimitLargeShapesTakeTheWholePath(t *testing.T) {
	slow(t)
	shapes := map[string]shape{
		"10,000 headers":  {partitions: sized(2, 20), headers: 10_000, most: 200e6},
		"10 MB value":     {partitions: sized(2, 20), valueBytes: 10e6, most: 700e6},
		"many partitions": {partitions: sized(100, 1000), valueBytes: 20e3, most: 300e6},
	}
	if *fullSize {
		shapes["100,000 headers"] = shape{partitions: 20, headers: 100_000, most: 700e6}
		shapes["500,000 headers"] = shape{partitions: 4, headers: 500_000, most: 700e6}
		shapes["250 partitions"] = shape{partitions: 250, valueBytes: 20e3, most: 300e6}
	}
	for name, sh := range shapes {
		t.Run(name, func(t *testing.T) {
			s := newSoloScene(t)
			orders, later, dead := s.roomyTopic("orders", sh.partitions), s.roomyTopic("later", sh.partitions), s.roomyTopic("dead", sh.partitions)
			bad := s.produceShape(orders, sh)

			s.consumeShape(sh, orders, later, dead)

			letters := s.read(dead)
			require.Len(t, letters, sh.partitions)
			assertCarries(t, bad, letters[0])
			at := fmt.Sprintf("%d/%d", letters[0].Partition, letters[0].Offset)
			assert.Equal(t, sh.partitions, s.summarized(sh.most, dead))
			assert.Contains(t, s.measureDLQ(sh.most, dead, "list").out, "bad message")
			shown := s.measureDLQ(sh.most, dead, "show", at)
			require.NoError(t, shown.err, shown.remarks)
			assert.Greater(t, len(shown.out), sh.valueBytes+sh.headers)
			s.browse(sh.most, dead, "?letter="+at, "")

			redrive := s.measureDLQ(sh.most, dead, "redrive", "--yes")
			require.NoError(t, redrive.err, redrive.remarks)
			back := s.read(orders)
			require.Len(t, back, 3*sh.partitions)
			assertCarries(t, bad, back[2])
		})
	}
}

// produceShape returns one of the records that fail.
func (s *scene) produceShape(topic string, sh shape) (bad *kgo.Record) {
	s.t.Helper()
	headers := make([]kgo.RecordHeader, sh.headers)
	for i := range headers {
		headers[i] = kgo.RecordHeader{Key: "h" + strconv.Itoa(i), Value: []byte("v")}
	}
	filler := bytes.Repeat([]byte("."), sh.valueBytes)
	producer := s.newClient(kgo.ProducerBatchMaxBytes(32 << 20))
	for _, kind := range []string{"bad", "good"} {
		records, value := make([]*kgo.Record, sh.partitions), append([]byte(kind), filler...)
		for p := range records {
			records[p] = &kgo.Record{Partition: int32(p), Key: fmt.Append(nil, kind, p), Value: value, Headers: headers}
		}
		if s.produceWith(producer, topic, records...); bad == nil {
			bad = records[0]
		}
	}
	return bad
}

// consumeShape has one member leave every failure waiting, and another take over
// and move them through the retry topic.
func (s *scene) consumeShape(sh shape, orders, later, dead string) {
	s.t.Helper()
	flags := []string{"-order", "key", "-retry", later, "-dead", dead, "-session", "20s"}
	first, began := s.spawn(orders, append(flags, "-backoff", "1h")...), time.Now()
	// A large message that waits fills its partition's share, and holds the next back.
	small := sh.valueBytes < 1e6 && sh.headers <= 10_000
	if small {
		first.awaitHandled(sh.partitions)
	} else {
		first.log.await("offset=0")
		first.awaitSated()
	}
	s.reportOn(first, "handle, wait", began, sh.most)

	second, began := s.spawn(orders, flags...), time.Now()
	s.awaitMembers(2)
	require.NoError(s.t, first.signal(syscall.SIGTERM))
	s.awaitSize(dead, sh.partitions)
	s.awaitNoLag(orders, later)
	s.reportOn(second, "take over", began, sh.most)
	require.NoError(s.t, second.signal(syscall.SIGTERM))
	assert.Equal(s.t, sh.partitions, len(first.handled())+len(second.handled()), "the ledgers let nothing be handled twice")
}

func assertCarries(t *testing.T, want, got *kgo.Record) {
	t.Helper()
	assert.True(t, bytes.Equal(want.Value, got.Value), "the value is intact")
	assert.True(t, slices.EqualFunc(want.Headers, got.Headers[:len(want.Headers)], func(a, b kgo.RecordHeader) bool {
		return a.Key == b.Key && bytes.Equal(a.Value, b.Value)
	}), "the headers are intact")
}

// summarized returns the number of letters that "dlq summary" counts.
func (s *scene) summarized(most int, topic string) int {
	s.t.Helper()
	o := s.measureDLQ(most, topic, "summary", "--json")
	require.NoError(s.t, o.err, o.remarks)
	var only struct{ Count int }
	require.NoError(s.t, json.Unmarshal([]byte(o.out), &only), "one cause")
	return only.Count
}

// browse starts a console, and loads each page until it shows the worker's error.
func (s *scene) browse(most int, topic string, pages ...string) {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), program(s.t, "../cmd/mulligan"),
		"console", "--listen", "127.0.0.1:0", "--brokers", strings.Join(s.kafka.Brokers, ","), "--topic", topic)
	out, err := cmd.StdoutPipe()
	require.NoError(s.t, err)
	began := time.Now()
	require.NoError(s.t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(s.t, err)
	site := regexp.MustCompile(`http://\S+`).FindString(line)

	for _, page := range pages {
		await(s.t, func() error {
			res, err := http.Get(site + page)
			if err != nil {
				return err
			}
			defer res.Body.Close()
			body, _ := io.ReadAll(res.Body)
			assert.Less(s.t, len(body), 1<<20, "the size of page %q", page)
			return unless(bytes.Contains(body, []byte("bad message")), "page %q (%s) does not show the error", page, res.Status)
		})
	}
	s.reportOn(&process{t: s.t, cmd: cmd}, "console", began, most)
}
