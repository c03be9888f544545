package console_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
)

var measure = flag.Bool("measure", false, "time the command on 100,000 and 1,000,000 letters, at $MULLIGAN_KAFKA_BROKERS")

// TestScale gives the figures of docs/console.md. It writes 1.7 GB to the broker.
func TestScale(t *testing.T) {
	if !*measure {
		t.Skip("a measurement; ask for it with -measure")
	}
	brokers, program := os.Getenv("MULLIGAN_KAFKA_BROKERS"), filepath.Join(t.TempDir(), "mulligan")
	require.NotEmpty(t, brokers, "MULLIGAN_KAFKA_BROKERS")
	out, err := exec.Command("go", "build", "-o", program, "../../cmd/mulligan").CombinedOutput()
	require.NoError(t, err, "%s", out)
	for _, letters := range []int64{100_000, 1_000_000} {
		t.Run(humanize.Comma(letters), func(t *testing.T) {
			topic := fill(t, brokers, letters)
			for range 3 {
				timeConsole(t, exec.Command(program, "console", "--brokers", brokers, "--topic", topic, "--listen", "0"), letters)
			}
		})
	}
}

// timeConsole visits a new process, and asks again as often as the script does.
func timeConsole(t *testing.T, cmd *exec.Cmd, letters int64) {
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	began := time.Now()
	require.NoError(t, cmd.Start())
	defer func() {
		assert.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.NoError(t, cmd.Wait())
	}()
	greeting, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	get := func(query string) string {
		answer, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(greeting) + query)
		require.NoError(t, err)
		defer answer.Body.Close()
		page, err := io.ReadAll(answer.Body)
		require.NoError(t, err)
		return string(page)
	}
	since := func(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }

	page := get("")
	first, had := since(began), regexp.MustCompile(`[\d,]+ open letters`).FindString(page)
	assert.Less(t, first, 2*time.Second)
	assert.Contains(t, page, "?cause=")
	lines := strings.Count(page, `id="letter-`) - strings.Count(page, "Not read yet")
	for ; strings.Contains(page, "Still reading"); page = get("") {
		require.Less(t, time.Since(began), 2*time.Minute)
		time.Sleep(700 * time.Millisecond)
	}
	all := since(began)
	require.Contains(t, page, ">"+humanize.Comma(letters)+" open letters")

	clicked := time.Now()
	require.Contains(t, get(regexp.MustCompile(`\?cause=\w+`).FindString(page)), "with this cause")
	click := since(clicked)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	require.NoError(t, err)
	t.Logf("first page %v (%s, %d lines), all %v, a cause %v, peak %s", first, had, lines, all, click, regexp.MustCompile(`VmHWM:\s*(.*)`).FindSubmatch(status)[1])
}

// fill makes a topic of 8 partitions, whose letters have 1,024 random bytes, 14
// headers and one of 10 causes.
func fill(t *testing.T, brokers string, letters int64) string {
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...), kgo.ProducerBatchCompression(kgo.NoCompression()))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	topic, admin := "console-scale-"+rand.Text(), kadm.NewClient(client)
	_, err = admin.CreateTopic(t.Context(), 8, -1, nil, topic)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := admin.DeleteTopic(context.WithoutCancel(t.Context()), topic)
		assert.NoError(t, err)
	})
	value, start := make([]byte, 1024), time.Now().Add(-time.Hour)
	_, _ = rand.Read(value) // it never fails
	written := kgo.AbortingFirstErrPromise(client)
	for i := range letters {
		r := &kgo.Record{Topic: topic, Key: fmt.Append(nil, "order-", i), Value: value}
		failed := start.Add(time.Duration(i) * time.Millisecond).UTC().Format(time.RFC3339Nano)
		for _, h := range [][2]string{
			{broker.HeaderMessageID, fmt.Sprintf("%036d", i)}, {broker.HeaderFailedAttempts, "3"},
			{broker.HeaderFailureReason, fmt.Sprintf("charge order %d: service %c answered 503 after %d ms: connection refused", i, 'k'+i%10, i%250)},
			{broker.HeaderFailureType, "*net.OpError"}, {broker.HeaderFailurePolicy, "step 2 (MoveMessage)"},
			{broker.HeaderFirstFailureTime, failed}, {broker.HeaderFailureTime, failed}, {broker.HeaderSourceTimestamp, failed},
			{broker.HeaderSourceTopic, "orders"}, {broker.HeaderSourcePartition, "0"}, {broker.HeaderSourceOffset, fmt.Sprint(i)},
			{broker.HeaderSourceGroup, "billing"}, {broker.HeaderMovedTo, topic},
			{broker.HeaderMovedChecksum, fmt.Sprintf("%016x", broker.Message{Key: r.Key, Value: value}.Checksum())},
		} {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: h[0], Value: []byte(h[1])})
		}
		client.Produce(t.Context(), r, written.Promise())
	}
	require.NoError(t, written.Err())
	return topic
}
