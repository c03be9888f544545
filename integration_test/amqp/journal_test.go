package amqp_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/deadletter"
)

func TestAJournalWithALimitOfItsOwnIsRefused(t *testing.T) {
	s := parallel(t)
	streams := s.broker(amqp.Config{}).Streams()
	forEver, week := s.queue("stream"), s.queue("stream", "x-max-age", "7D", "x-max-length-bytes", int64(1<<30))
	for _, tc := range []struct {
		args           []any
		about, refusal string
	}{
		{nil, forEver, ""},
		{[]any{"x-stream-max-segment-size-bytes", int64(1 << 20), "x-initial-cluster-size", int32(1)}, forEver, ""},
		{[]any{"x-max-age", "1M"}, week, ""},
		{[]any{"x-max-length-bytes", int64(1 << 30)}, week, "has x-max-length-bytes"},
		{[]any{"x-max-length-bytes", int32(9000), "x-max-age", "1Y", "x-stream-max-segment-size-bytes", int64(1000)}, week, "has x-max-length-bytes"},
		{[]any{"x-max-age", "24h"}, week, "has a lower x-max-age"},
		{[]any{"x-max-age", "1Y"}, forEver, "has a lower x-max-age"},
	} {
		if err := streams.PrepareJournal(t.Context(), s.queue("stream", tc.args...), tc.about); tc.refusal == "" {
			assert.NoError(t, err, tc.args)
		} else {
			assert.ErrorContains(t, err, tc.refusal, tc.args)
		}
	}
}

// deadLetters returns a queue, and a stream with n letters from it.
func (s *scene) deadLetters(n int) (source, dead string) {
	source, dead = s.queue("classic"), s.declare(s.name(".journal"), "stream")
	letters := numbered(n)
	for i := range letters {
		letters[i].Headers = amqp091.Table{"x-source-topic": source}
	}
	s.publish(dead, letters...)
	return source, dead
}

// plan is made as by a process of its own.
func (s *scene) plan(dead string, req deadletter.Request) *deadletter.Plan {
	topic, err := deadletter.New(s.broker(amqp.Config{}).Streams(), deadletter.Config{Topic: dead})
	require.NoError(s, err)
	plan, err := topic.Plan(s.Context(), req, nil)
	require.NoError(s, err)
	return plan
}

func TestRedrivesAtOnceSendEachLetterOfAStreamOnce(t *testing.T) {
	s := parallel(t)
	source, dead := s.deadLetters(200)
	req := deadletter.Request{Action: deadletter.Redrive, Rate: 200}
	var runs sync.WaitGroup
	for by, plan := range map[string]*deadletter.Plan{"ana": s.plan(dead, req), "bob": s.plan(dead, req)} {
		runs.Go(func() {
			if _, err := plan.Run(t.Context(), by, nil); err != nil {
				busy, is := errors.AsType[*deadletter.BusyError](err)
				assert.True(t, is && busy.Holder.By != by, err)
			}
		})
	}
	runs.Wait()
	assert.Len(t, s.take(source), 200)
}

func TestAJournalThatAPolicyTrimsIsNoticed(t *testing.T) {
	s := parallel(t)
	_, dead := s.deadLetters(20)
	journal := s.declare(dead+".journal", "stream", "x-stream-max-segment-size-bytes", int64(1000))
	script(t, "ctl", "set_policy", journal, "^"+journal+"$", `{"max-length-bytes":2000}`)
	t.Cleanup(func() { script(t, "ctl", "clear_policy", journal) })
	_, err := s.plan(dead, deadletter.Request{Action: deadletter.Redrive, Rate: 20, Note: strings.Repeat("n", 500)}).Run(t.Context(), "ana", nil)
	require.NoError(t, err)

	var again *deadletter.Plan
	s.await("the journal to be trimmed", func() bool {
		again = s.plan(dead, deadletter.Request{Action: deadletter.Redrive})
		return again.LeftOut[deadletter.Redriven] < 20
	})
	assert.Zero(t, again.Count)
	require.Len(t, again.Refused, 1)
	assert.Contains(t, again.Refused[0].Reason, "oldest records were deleted")
}
