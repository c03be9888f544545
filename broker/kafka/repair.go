package kafka

import (
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
	"github.com/mulligan/mulligan/internal/recordbatch"
)

const (
	// checksumTries is how often a bad CRC is blamed on the network.
	checksumTries = 3

	// maxRepairs bounds the connections that looking up offsets takes.
	maxRepairs = 4
)

// repair gets a read going that failed with cause, or has no offset yet. It
// works aside, so that the leader's other partitions do not wait.
func (f *fetcher) repair(r *read, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped || f.live.Err() != nil {
		return
	}
	f.tasks.Go(func() {
		for {
			if cause = f.mend(r, cause); cause == nil {
				f.enqueue(r)
				return
			}
			if f.live.Err() != nil {
				return
			}
		}
	})
}

// mend makes one try at removing cause, and returns what is still in the way.
func (f *fetcher) mend(r *read, cause error) error {
	c := f.claims[r.claim]
	outOfRange := hasCode(cause, kafkago.OffsetOutOfRange)
	if errors.Is(cause, recordbatch.ErrChecksum) {
		if r.badCRCs++; r.badCRCs >= checksumTries {
			cause = finalError{cause}
		}
	}
	failed := time.Now()
	if cause != nil && !outOfRange {
		cause = fmt.Errorf("read %s/%d: %w", c.Topic, c.Partition, cause)
		if !passing(cause) {
			f.fail(cause)
			return cause
		}
		// The first failure is most often a leader that has moved.
		if r.failures++; r.failures > 1 {
			f.notify(broker.Unavailable, c.Topic, cause)
		}
		pace.Sleep(f.live, pace.Delay(r.failures))
	}
	select {
	case f.repairs <- struct{}{}:
		defer func() { <-f.repairs }()
	case <-f.live.Done():
		return f.live.Err()
	}

	var offset int64
	var err error
	switch {
	case outOfRange:
		offset, err = f.resume(r.claim, r.offset)
	case cause == nil:
		offset, err = f.startOf(c)
	default:
		if err = f.cluster.refreshAfter(f.live, c.Topic, failed); err != nil {
			return err
		}
		if f.cluster.topic(c.Topic).missing() && r.end >= 0 {
			f.deleted(c.Topic)
		}
		if r.offset != broker.NoOffset {
			return nil
		}
		offset, err = f.startOf(c)
	}
	if err == nil {
		r.offset, r.owed = offset, true
	}
	return err
}
