package peer

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker"
)

func (f *franz) call(r *kgo.Record, attempt int) error {
	if f.Timeout > 0 {
		_, cancel := context.WithTimeout(context.Background(), f.Timeout)
		defer cancel()
	}
	if f.JSON {
		var d trial.Document
		if err := json.Unmarshal(r.Value, &d); err != nil {
			return err
		}
	}
	return f.Handle(int(r.Partition), r.Value, attempt)
}

// handle carries out the task's policy by hand. No scenario gives it Stuck.
func (f *franz) handle(r *kgo.Record, c *chunk) {
	attempt := 1
	if f.Policy == trial.RetryTopic && r.Topic == f.Moved {
		time.Sleep(time.Until(r.Timestamp.Add(f.Wait)))
		attempt++
	}
	err := f.call(r, attempt)
	if err == nil {
		return
	}
	first := time.Now()
	switch f.Policy {
	case trial.Skip:
		f.skips.note(r, err)
	case trial.RetryTopic:
		f.write(f.client, f.copyOf(r, err, attempt, first), c, func() {})
	case trial.RetryOnce:
		c.pending.Add(1)
		time.AfterFunc(f.Wait, func() {
			if err := f.call(r, 2); err != nil {
				f.fail(err)
			}
			c.pending.Done()
		})
	default:
		for attempt < trial.Tries {
			attempt++
			if err = f.call(r, attempt); err == nil {
				return
			}
		}
		f.write(f.client, f.copyOf(r, err, attempt, first), c, func() { f.moved(r, c) })
	}
}

func (f *franz) moved(r *kgo.Record, c *chunk) {
	if f.Policy != trial.Publish {
		f.Confirm(1)
		return
	}
	f.write(f.notifier, &kgo.Record{Topic: f.Notices, Key: r.Key, Value: notice}, c, func() { f.Confirm(1) })
}

// write keeps c from being committed until r is confirmed and then has run.
func (f *franz) write(client *kgo.Client, r *kgo.Record, c *chunk, then func()) {
	if !f.async {
		if err := client.ProduceSync(context.Background(), r).FirstErr(); err != nil {
			panic(err)
		}
		then()
		return
	}
	c.pending.Add(1)
	client.Produce(context.Background(), r, func(_ *kgo.Record, err error) {
		if err != nil {
			panic(err) // before anything can commit the source
		}
		then()
		c.pending.Done()
	})
}

// copyOf gives the plain loop's copy one more header, and the other Mulligan's.
func (f *franz) copyOf(r *kgo.Record, err error, attempts int, first time.Time) *kgo.Record {
	out := &kgo.Record{Topic: f.Moved, Key: r.Key, Value: r.Value}
	if !f.async {
		out.Headers = append(slices.Clip(r.Headers), kgo.RecordHeader{Key: broker.HeaderFailureReason, Value: []byte(err.Error())})
		return out
	}

	out.Headers = append(make([]kgo.RecordHeader, 0, len(r.Headers)+15), r.Headers...)
	text := make([]byte, 0, 352) // all values share it
	add := func(key string, extended []byte) {
		out.Headers = append(out.Headers, kgo.RecordHeader{Key: key, Value: extended[len(text):]})
		text = extended
	}
	number := func(b []byte, n int64) []byte { return strconv.AppendInt(b, n, 10) }
	partition := int64(r.Partition)

	add("x-message-id", number(append(number(append(append(text, r.Topic...), '/'), partition), '/'), r.Offset))
	add(broker.HeaderFailedAttempts, number(text, int64(attempts)))
	add(broker.HeaderFailureReason, append(text, err.Error()...))
	add(broker.HeaderFailureType, append(text, "*errors.errorString"...))
	add(broker.HeaderFailurePolicy, append(text, "step 2 (MoveMessage)"...))
	add(broker.HeaderFirstFailureTime, firstTimes.append(text, first))
	add(broker.HeaderFailureTime, lastTimes.append(text, time.Now()))
	add(broker.HeaderSourceTopic, append(text, r.Topic...))
	add(broker.HeaderSourcePartition, number(text, partition))
	add(broker.HeaderSourceOffset, number(text, r.Offset))
	add(broker.HeaderSourceTimestamp, sourceTimes.append(text, r.Timestamp))
	add(broker.HeaderSourceGroup, append(text, f.Group...))
	add(broker.HeaderMovedTo, append(text, f.Moved...))
	add(broker.HeaderMovedChecksum, strconv.AppendUint(text, (&broker.Message{Key: r.Key, Value: r.Value}).Checksum(), 16))
	add(broker.HeaderPolicyAttempts, append(text, "0badcafe:2,1"...))
	return out
}

// timeText writes times to the millisecond and remembers the last, as Mulligan does.
type timeText struct{ last atomic.Pointer[instant] }

type instant struct {
	milli int64
	text  string
}

var firstTimes, lastTimes, sourceTimes timeText

func (c *timeText) append(b []byte, t time.Time) []byte {
	last := c.last.Load()
	if milli := t.UnixMilli(); last == nil || last.milli != milli {
		last = &instant{milli, time.UnixMilli(milli).UTC().Format(time.RFC3339Nano)}
		c.last.Store(last)
	}
	return append(b, last.text...)
}

// skipLog samples a flood, as Mulligan's logger sums one up.
type skipLog struct{ count atomic.Int64 }

func (l *skipLog) note(r *kgo.Record, err error) {
	if n := l.count.Add(1); n%10_000 == 1 {
		slog.Warn("skipped", "topic", r.Topic, "partition", r.Partition, "offset", r.Offset, "error", err, "count", n)
	}
}
