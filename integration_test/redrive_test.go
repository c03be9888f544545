package integration_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

// running is a command that was started.
type running struct {
	*exec.Cmd
	printed strings.Builder
}

func (s commandScene) begin(topic string, args ...string) *running {
	s.t.Helper()
	r := &running{Cmd: s.command(topic, args...)}
	r.Stdout, r.Stderr = &r.printed, &r.printed
	require.NoError(s.t, r.Start())
	return r
}

func (r *running) end() (exit int, printed string) {
	_ = r.Wait()
	return r.ProcessState.ExitCode(), r.printed.String()
}

// refused runs a redrive that must refuse some letters, and returns all that it printed.
func (s commandScene) refused(topic string, args ...string) string {
	s.t.Helper()
	exit, printed := s.begin(topic, append([]string{"redrive", "--yes"}, args...)...).end()
	require.Equal(s.t, 4, exit, printed)
	return printed
}

func TestATrialRedriveClosesNothing(t *testing.T) {
	s := newCommandScene(t)
	orders, dead := s.deadLetters(8)
	trial := s.topic("trial", 1)

	assert.Contains(t, s.dlq(dead, "redrive", "--yes", "--to", trial, "--limit", "5"), "Staying open: 5")
	assert.Contains(t, s.dlq(dead, "redrive", "--yes", "--to", trial), "Left out: 5 already sent")
	assert.Equal(t, 8, s.size(trial))
	assert.Contains(t, s.dlq(dead, "redrive", "--yes"), "8 letters redriven.")
	assert.Contains(t, s.dlq(dead, "restore", "--yes", "--state", "redriven"), "8 letters restored.")
	s.dlq(dead, "redrive", "--yes")
	assert.Equal(t, 24, s.size(orders))
}

func TestACompactedOriginIsRefusedAndItsRetryTopicWorks(t *testing.T) {
	s := newCommandScene(t)
	orders, later, dead := s.topic("orders", 1, "cleanup.policy=compact"), s.topic("later", 1), s.topic("dead", 1)
	var fixed atomic.Bool
	bills := s.handler(func(c call) error { return declineIf(c.value == "old" && !fixed.Load()) })
	s.produce(orders, &kgo.Record{Key: []byte("k"), Value: []byte("old")}, &kgo.Record{Key: []byte("k"), Value: []byte("new")})
	s.start(orders, bills, errorpolicy.MoveMessage(later).MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(1)), errorpolicy.MoveMessage(dead))
	s.awaitSize(dead, 1)
	fixed.Store(true)

	assert.Contains(t, s.refused(dead), "such as its retry topic")
	s.refused(dead, "--force", "--to", orders)
	s.dlq(dead, "redrive", "--yes", "--to", later)

	s.awaitCommit(later, 2)
	assert.Equal(t, []string{"new", "old"}, bills.handled())
	assert.Equal(t, 2, s.size(orders))
	assert.Contains(t, s.dlq(dead, "redrive", "--yes"), "Left out: 1 redriven")
}

func TestAGroupThatHasLeftItsOriginIsRefused(t *testing.T) {
	s := newCommandScene(t)
	orders, dead := s.deadLetters(20)
	assert.Contains(t, s.dlq(dead, "redrive", "--dry-run"), "To redrive: 20 letters", "a group that is stopped may come back")
	refunds := s.topic("refunds", 1)
	s.start(refunds, s.succeeding(), errorpolicy.MoveMessage(dead))
	s.awaitMembers(1)

	assert.Regexp(t, "Refused: 20, .* no longer reads", s.refused(dead))
	assert.Equal(t, 20, s.size(orders))
}

func TestOfTwoRedrivesAtOnceTheSecondNamesTheFirst(t *testing.T) {
	s := newCommandScene(t)
	orders, dead := s.deadLetters(700)
	runs, ended := make(map[string]*running), make(chan string, 2)
	for _, by := range []string{"ana", "bob"} {
		run := s.begin(dead, "redrive", "--yes", "--rate", "5", "--by", by)
		runs[by] = run
		go func() {
			run.end()
			ended <- by
		}()
	}

	second := receive(t, ended, "one run to be refused")
	first := map[string]string{"ana": "bob", "bob": "ana"}[second]
	assert.Equal(t, 6, runs[second].ProcessState.ExitCode())
	assert.Regexp(t, `"`+first+`" began at .* is still running`, runs[second].printed.String())

	require.NoError(t, runs[first].Process.Signal(os.Interrupt))
	receive(t, ended, "the other to stop")
	s.dlq(dead, "redrive", "--yes")
	assert.Equal(t, 1400, s.size(orders))
}

func TestLettersGoBackInTheirOriginsOrder(t *testing.T) {
	s := newCommandScene(t)
	orders, later, dead := s.topic("orders", 1), s.topic("later", 3), s.topic("dead", 3)
	var records []*kgo.Record
	for i := range 600 {
		if records = append(records, &kgo.Record{Value: fmt.Append(nil, i)}); i%2 == 0 {
			records[i].Key = fmt.Append(nil, "k", i%5)
		}
	}
	s.produce(orders, records...)
	m := s.start(orders, s.handler(func(c call) error {
		if n, _ := strconv.Atoi(c.value); n%3 == 0 {
			return errorpolicy.Unrecoverable(declineIf(true)) // which takes no retry topic
		}
		return declineIf(true)
	}), errorpolicy.MoveMessage(later).MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(1)), errorpolicy.MoveMessage(dead))
	s.awaitSize(dead, 600)
	s.awaitNoLag(orders, later)
	m.stop()

	s.dlq(dead, "redrive", "--yes", "--limit", "150")
	s.dlq(dead, "redrive", "--yes", "--limit", "150", "--rate", "1000")
	s.dlq(dead, "redrive", "--yes")

	assert.Equal(t, values(records), values(s.read(orders)[600:]))
}

func TestNoLaterCopyOfAKeyPassesOneThatKafkaRefuses(t *testing.T) {
	s := newCommandScene(t)
	orders, dead := s.topic("orders", 1, "max.message.bytes=3000"), s.topic("dead", 1)
	// The first fits once it is compressed, so it says nothing about the smaller one.
	for _, value := range [][]byte{make([]byte, 9000), []byte("before"), noise(4000), []byte("after")} {
		s.produce(dead, &kgo.Record{Key: []byte("k"), Value: value, Headers: []kgo.RecordHeader{{Key: "x-source-topic", Value: []byte(orders)}}})
	}

	assert.Contains(t, s.refused(dead), "2 letters redriven.\n1 failed: the broker refused the copies.\n1 held back")
	assert.Equal(t, 2, s.size(orders))
}

func TestATrimmedJournalIsNoticedUnlessItsLettersAreGoneToo(t *testing.T) {
	s := newCommandScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	journal := dead + ".journal"
	for range 25 {
		s.produce(dead, &kgo.Record{Headers: []kgo.RecordHeader{{Key: "x-source-topic", Value: []byte(orders)}}})
	}
	s.dlq(dead, "redrive", "--yes", "--limit", "20")
	s.truncate(journal, int64(s.size(journal))-1)

	assert.Regexp(t, "(?s)To redrive: 5 letters.*Refused: 20, .* oldest records were deleted", s.refused(dead, "--dry-run"))
	_, printed := s.begin(dead, "summary").end()
	assert.Contains(t, printed, "may count as open")

	s.truncate(dead, 20)
	assert.NotContains(t, s.dlq(dead, "redrive", "--yes"), "deleted")
	assert.Equal(t, 25, s.size(orders))
}

func TestALetterWithNoRoomForHeadersIsRedrivenToItsGroup(t *testing.T) {
	s := newCommandScene(t)
	orders, dead, shipping := s.topic("orders", 1, "max.message.bytes=10000"), s.topic("dead", 1, "max.message.bytes=10000"), s.as("shipping")
	var fixed atomic.Bool
	bills, parcels := s.handler(func(call) error { return declineIf(!fixed.Load()) }), s.succeeding()
	s.start(orders, bills, errorpolicy.MoveMessage(dead))
	shipping.start(orders, parcels, errorpolicy.MoveMessage(dead))
	s.produce(orders, &kgo.Record{Key: []byte("k"), Value: noise(10000 - 70 - 200)}) // a batch of one record adds 70 bytes
	s.awaitCommit(orders, 1)
	require.Len(t, s.only(dead).Headers, 1)
	fixed.Store(true)

	assert.Contains(t, s.dlq(dead, "redrive", "--yes"), "1 to "+orders+", addressed to "+s.group)

	s.awaitCommit(orders, 2)
	shipping.awaitCommit(orders, 2)
	calls := bills.calls()
	require.Len(t, calls, 2)
	assert.Equal(t, identity.Of(calls[0].Message), identity.Of(calls[1].Message))
	assert.Len(t, parcels.calls(), 1)
}
