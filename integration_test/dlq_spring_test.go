package integration_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// startSpring runs spring/Billing.java until the test ends, and returns what it
// prints.
func (s *scene) startSpring() *logBook {
	s.t.Helper()
	dir := s.t.TempDir()
	classPath := dir + string(os.PathListSeparator) + filepath.Join(dir, "*")
	for _, step := range [][]string{
		{"mvn", "-B", "-q", "-f", "spring/pom.xml", "-DincludeScope=runtime", "-DoutputDirectory=" + dir,
			"org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"},
		{"javac", "-proc:none", "-cp", classPath, "-d", dir, "spring/Billing.java"},
	} {
		out, err := exec.CommandContext(s.t.Context(), step[0], step[1:]...).CombinedOutput()
		require.NoError(s.t, err, "%s", out)
	}
	log := newLogBook(s.t)
	java := exec.CommandContext(s.t.Context(), "java", "-XX:TieredStopAtLevel=1", "-Xmx256m", "-cp", classPath,
		"-Dbrokers="+strings.Join(cluster.brokers, ","), "-Dprefix="+s.prefix, "Billing")
	java.Stdout, java.Stderr = log, log
	_, err := java.StdinPipe() // so that it ends if this process is killed
	require.NoError(s.t, err)
	require.NoError(s.t, java.Start())
	s.t.Cleanup(func() { _ = java.Wait() }) // it reports the kill
	return log
}

func TestSpringsDeadLettersAreReadAndRedrivenWithAFreshBudget(t *testing.T) {
	slow(t)
	s := newCommandScene(t)
	for _, name := range []string{"plain", "plain-dlt", "retryable", "retryable-retry", "retryable-dlt"} {
		s.topic(name, 2)
	}
	spring := s.startSpring()

	for _, family := range []struct {
		name, header string
		attempts     int // that its headers tell
		retries      int // in the retry topic, for each time that it fails for good
	}{
		{"plain", "kafka_dlt-original-topic", 0, 0},
		{"retryable", "kafka_original-topic", 3, 2},
	} {
		origin, dead, value := s.name(family.name), s.name(family.name+"-dlt"), "bad-"+family.name
		produced := time.Now().Add(-time.Minute).Truncate(time.Millisecond).UTC()
		s.produce(origin,
			&kgo.Record{Partition: 1, Value: []byte("good")},
			&kgo.Record{Partition: 1, Value: []byte("good")},
			&kgo.Record{Partition: 1, Key: []byte("alice"), Value: []byte(value), Timestamp: produced,
				Headers: []kgo.RecordHeader{{Key: "tenant", Value: []byte("acme")}}})

		for redrives := range 2 {
			s.awaitSize(dead, redrives+1)
			await(t, func() error {
				got := len(spring.lines("failed " + value))
				return unless(got == 3*(redrives+1), "%s has failed %d times after %d redrives", value, got, redrives)
			})
			assert.Len(t, spring.lines("failed "+value, "-retry\n"), family.retries*(redrives+1))
			require.Equal(t, origin, header(s.read(dead)[0], family.header), "the family of headers")

			letters := s.letters(dead)
			require.Len(t, letters, 1)
			l := letters[0]
			assert.Equal(t, "spring", l.Format)
			assert.Empty(t, l.Damage)
			assert.Equal(t, []string{"alice", value}, []string{l.Key, l.Value})
			assert.Equal(t, origin, l.Origin.Topic)
			assert.Equal(t, origin+"-group", l.Group)
			assert.Equal(t, "java.lang.IllegalStateException", l.ErrorType)
			assert.Contains(t, l.Error, "card 4242 was declined")
			assert.Contains(t, l.Stack, "at Billing$Listeners.charge")
			assert.Equal(t, family.attempts, l.Attempts)
			assert.Equal(t, redrives, l.Redrives)
			assert.WithinRange(t, l.Failed, produced.Add(time.Minute), time.Now())
			if redrives == 0 {
				assert.EqualValues(t, 1, l.Origin.Partition)
				assert.EqualValues(t, 2, l.Origin.Offset)
				assert.Equal(t, produced, l.Origin.Time)
			} else {
				assert.Contains(t, s.dlq(dead, "show", l.At), "redriven by ana")
			}

			assert.Contains(t, s.dlq(dead, "redrive", "--yes", "--by", "ana"), "1 letter redriven.")
		}

		spring.await("handled " + value)
		assert.Len(t, spring.lines("failed "+value), 7)
		assert.Empty(t, s.letters(dead))
		for _, r := range s.read(origin) {
			if string(r.Value) == value {
				assert.Equal(t, "acme", header(r, "tenant"))
				for _, h := range r.Headers {
					assert.NotRegexp(t, `^(kafka_|retry_topic)`, h.Key)
				}
			}
		}
	}
}
