// Package readonly undoes what a handler writes to a message's bytes.
//
// That costs a copy for each call, so it is done for every message only in tests:
// under package consumertest, and in a build with the race detector.
package readonly

import (
	"bytes"
	"context"

	"github.com/mulligan/mulligan/broker"
)

type checkKey struct{}

// WithCheck turns the check on for a consumer that runs with the returned context.
func WithCheck(ctx context.Context) context.Context {
	return context.WithValue(ctx, checkKey{}, true)
}

// Checked reports whether the check is on.
func Checked(ctx context.Context) bool { return raceDetector || ctx.Value(checkKey{}) != nil }

// Room holds the bytes of a message of usual size, so that saving them allocates nothing.
type Room struct {
	bytes   [1024]byte
	headers [24]broker.Header
}

// Saved is a message's bytes at one moment.
type Saved struct {
	bytes   []byte
	headers []broker.Header
}

// Save copies the bytes of m, into room as far as that goes. room may be nil.
func Save(m *broker.Message, room *Room) Saved {
	var s Saved
	if room != nil {
		s = Saved{room.bytes[:0], room.headers[:0]}
	} else {
		s.bytes = make([]byte, 0, m.Size())
	}
	s.bytes, s.headers = append(append(s.bytes, m.Key...), m.Value...), append(s.headers, m.Headers...)
	for i := range m.Headers {
		s.bytes = append(s.bytes, m.Headers[i].Value...)
	}
	return s
}

// Restore puts the saved bytes back in m, and reports whether any had changed. It
// writes only to those, since others may be reading a message that is as it was.
func (s Saved) Restore(m *broker.Message) (changed bool) {
	restore := func(part []byte) {
		if saved := s.bytes[:len(part)]; !bytes.Equal(part, saved) {
			copy(part, saved)
			changed = true
		}
		s.bytes = s.bytes[len(part):]
	}
	restore(m.Key)
	restore(m.Value)
	for i, h := range s.headers {
		restore(h.Value)
		if now := &m.Headers[i]; now.Key != h.Key || !bytes.Equal(now.Value, h.Value) {
			*now, changed = h, true
		}
	}
	return changed
}
