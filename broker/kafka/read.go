package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
)

const (
	// readsAtOnce partitions are fetched at a time, which bounds the memory. Each
	// fetch is twice the last, so that a look at one message stays cheap.
	readsAtOnce    = 8
	firstReadBytes = 64 << 10
	maxReadBytes   = 2 << 20

	// A fetched batch waits for its turn only while less than this does. Batches
	// can be far larger than what was asked for.
	maxWaitingBytes = 16 << 20

	// readPatience is how long a Read waits with no progress.
	readPatience = 30 * time.Second
)

// reading is what is left to read of one partition.
type reading struct {
	claim int
	spans []broker.Span
	next  int64
	bytes int
	batch broker.Fetched
}

// Read implements [broker.Log]. It fetches as a member does, in a session that
// belongs to no group.
func (b *Broker) Read(ctx context.Context, topic string, spans []broker.Span, each func(*broker.Message) error) error {
	claims, waiting := readingsOf(topic, spans)
	troubles := make(chan error, 1)
	s := openSession(ctx, &subscription{Broker: b, req: broker.Request{Notify: func(n broker.Notice) {
		select {
		case troubles <- n.Err:
		default:
		}
	}}}, claims)
	defer s.close()

	fetched, open := make(chan *reading, readsAtOnce), 0
	atOnce := readsAtOnce
	var waitingBytes atomic.Int64
	fetchMore := func() {
		for ; open < atOnce && len(waiting) > 0; open, waiting = open+1, waiting[1:] {
			r := waiting[0]
			s.Fetch(r.claim, r.next, r.bytes, func(b broker.Fetched) {
				if waitingBytes.Add(int64(b.Bytes))-int64(b.Bytes) < maxWaitingBytes {
					r.batch = b
				} else {
					r.batch = broker.Fetched{Next: r.next, Bytes: b.Bytes} // to be fetched again
				}
				fetched <- r
			})
		}
	}
	stalled := time.NewTimer(readPatience)
	defer stalled.Stop()
	trouble := errors.New("it holds less than it did")
	for fetchMore(); open > 0; {
		select {
		case <-s.live.Done():
			return context.Cause(s.live)
		case trouble = <-troubles:
		case <-stalled.C:
			return fmt.Errorf("kafka: topic %q gave nothing for %v: %w", topic, readPatience, trouble)
		case r := <-fetched:
			batch, covered, progress := r.batch, r.spans, r.batch.Next > r.next
			waitingBytes.Add(-int64(batch.Bytes))
			atOnce = min(1+maxWaitingBytes/max(batch.Bytes, 1), 2*atOnce, readsAtOnce)
			if open--; r.advance() {
				waiting = append(waiting, r)
			}
			fetchMore() // so that the broker works while each does
			if err := visit(batch.Messages, covered, each); err != nil {
				return err
			}
			if progress {
				stalled.Reset(readPatience)
			}
		}
	}
	return nil
}

func readingsOf(topic string, spans []broker.Span) (claims []broker.Claim, readings []*reading) {
	byPartition := make(map[int]*reading)
	for _, span := range spans {
		if span.Start >= span.End {
			continue
		}
		r := byPartition[span.Partition]
		if r == nil {
			r = &reading{claim: len(claims), next: max(0, span.Start), bytes: firstReadBytes}
			byPartition[span.Partition] = r
			claims, readings = append(claims, broker.Claim{Topic: topic, Partition: span.Partition}), append(readings, r)
		}
		r.spans = append(r.spans, span)
	}
	return claims, readings
}

// advance steps past the fetched batch, and reports whether there is more.
func (r *reading) advance() bool {
	r.next, r.batch = r.batch.Next, broker.Fetched{}
	for len(r.spans) > 0 && r.spans[0].End <= r.next {
		r.spans = r.spans[1:]
	}
	if len(r.spans) == 0 {
		return false
	}
	if r.bytes = min(2*r.bytes, maxReadBytes); r.next < r.spans[0].Start {
		r.next, r.bytes = r.spans[0].Start, max(r.bytes/4, firstReadBytes)
	}
	return true
}

// visit calls each with those of the messages that are in the spans.
func visit(messages broker.Cursor, spans []broker.Span, each func(*broker.Message) error) error {
	var m broker.Message
	for messages != nil {
		if more, err := messages.Next(&m); !more {
			return err
		}
		for m.Offset >= spans[0].End {
			if spans = spans[1:]; len(spans) == 0 {
				return nil
			}
		}
		if m.Offset >= spans[0].Start {
			if err := each(&m); err != nil {
				return err
			}
		}
	}
	return nil
}
