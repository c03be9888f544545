package moveheader

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/identity"
)

// Move is all that the headers of one copy tell.
type Move struct {
	To       string
	Time     time.Time
	Cause    Cause
	Policy   string // the step that decided
	Attempts identity.Attempts
	Mover    *Mover

	// Addressed is set if the mover reads To. Due is set by RetryAfter.
	Addressed bool
	Due       time.Time

	// Bare leaves out all of our headers.
	Bare bool
}

// Mover is a route of a consumer.
type Mover struct {
	Group       string
	Topics      []string
	Fingerprint string // of the group and the chain
	IDHeader    string
}

// Shed makes the next stamp smaller, and reports whether it could. An addressed
// copy keeps its counts and address, or it would circle for ever.
func (mv *Move) Shed() bool {
	switch {
	case mv.Cause.Stack != "":
		mv.Cause.Stack = ""
	case mv.Cause.Reason != "":
		mv.Cause.Reason = ""
	case mv.Cause.Type != "":
		mv.Cause.Type = ""
	case !mv.Bare && !mv.Addressed:
		mv.Bare = true
	default:
		return false
	}
	return true
}

// Stamper adds move headers to copies. It reuses its memory, so a result is
// valid only until the next call.
type Stamper struct {
	headers broker.Headers
	text    []byte
}

// Stamp returns payload, which is source or a transform of it, as the copy that
// mv writes. The user's headers keep their bytes and order; ours follow, once.
func (s *Stamper) Stamp(mv *Move, source, payload *broker.Message) broker.Message {
	clear(s.headers) // they point into an earlier message's fetch buffer
	s.headers, s.text = s.headers[:0], s.text[:0]
	for _, h := range payload.Headers {
		if !ours(h.Key) {
			s.headers = append(s.headers, h)
		}
	}
	if !mv.Bare {
		s.addID(mv, source)
		s.addFailure(mv)
		s.addOrigin(mv, source)
		s.addRouting(mv, source, payload)
	}
	return broker.Message{Topic: mv.To, Key: payload.Key, Value: payload.Value, Headers: s.headers}
}

func (s *Stamper) addID(mv *Move, source *broker.Message) {
	key := mv.Mover.IDHeader
	if _, kept := s.headers.Lookup(key); kept {
		return
	}
	if id, ok := source.Headers.Lookup(key); ok { // a transform dropped it
		s.headers = append(s.headers, broker.Header{Key: key, Value: id})
	} else if text := identity.Append(s.text, *source, key); len(text) > len(s.text) {
		s.add(key, text)
	} else {
		s.addText(key, rand.Text())
	}
}

func (s *Stamper) addFailure(mv *Move) {
	s.addNumber(broker.HeaderFailedAttempts, int64(mv.Attempts.Failures))
	s.addText(broker.HeaderFailureReason, mv.Cause.Reason)
	s.addText(broker.HeaderFailureType, mv.Cause.Type)
	s.addText(broker.HeaderFailureStack, mv.Cause.Stack)
	s.addText(broker.HeaderFailurePolicy, mv.Policy)
	s.addTime(broker.HeaderFirstFailureTime, mv.Attempts.First)
	s.addTime(broker.HeaderFailureTime, mv.Time)
}

func (s *Stamper) addOrigin(mv *Move, source *broker.Message) {
	origin := source.Origin()
	s.addText(broker.HeaderSourceTopic, origin.Topic)
	s.addNumber(broker.HeaderSourcePartition, int64(origin.Partition))
	s.addNumber(broker.HeaderSourceOffset, origin.Offset)
	s.addTime(broker.HeaderSourceTimestamp, source.OriginTime())

	group := mv.Mover.Group
	if source.Moved() {
		if first := source.Headers.Get(broker.HeaderSourceGroup); first != "" {
			group = first
		}
		s.addText(broker.HeaderRedriveCount, source.Headers.Get(broker.HeaderRedriveCount))
	}
	s.addText(broker.HeaderSourceGroup, group)
}

func (s *Stamper) addRouting(mv *Move, source, payload *broker.Message) {
	s.addText(broker.HeaderMovedTo, mv.To)
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], payload.Checksum())
	s.add(broker.HeaderMovedChecksum, hex.AppendEncode(s.text, sum[:]))

	text, separator := s.text, byte(':')
	text = append(text, mv.Mover.Fingerprint...)
	for _, n := range mv.Attempts.Steps {
		text, separator = strconv.AppendInt(append(text, separator), int64(n), 10), ','
	}
	s.add(broker.HeaderPolicyAttempts, text)

	if !mv.Addressed {
		return
	}
	s.addTime(broker.HeaderRetryAt, mv.Due)
	s.addText(broker.HeaderRetryGroup, mv.Mover.Group)
	if !slices.Contains(mv.Mover.Topics, source.Origin().Topic) {
		s.addText(broker.HeaderRetryRoute, mv.Mover.Topics[0])
	}
}

// add makes a header of whatever extended has beyond s.text.
func (s *Stamper) add(key string, extended []byte) {
	s.headers = append(s.headers, broker.Header{Key: key, Value: extended[len(s.text):]})
	s.text = extended
}

func (s *Stamper) addText(key, value string) {
	if value != "" {
		s.add(key, append(s.text, value...))
	}
}

func (s *Stamper) addNumber(key string, n int64) { s.add(key, strconv.AppendInt(s.text, n, 10)) }

func (s *Stamper) addTime(key string, t time.Time) {
	if !t.IsZero() {
		s.add(key, t.UTC().AppendFormat(s.text, time.RFC3339Nano))
	}
}

// ours reports whether each move replaces the header with this key.
func ours(key string) bool {
	switch key {
	case broker.HeaderFailedAttempts, broker.HeaderFailureReason, broker.HeaderFailureType,
		broker.HeaderFailureStack, broker.HeaderFailurePolicy, broker.HeaderFirstFailureTime,
		broker.HeaderFailureTime, broker.HeaderSourceTopic, broker.HeaderSourcePartition,
		broker.HeaderSourceOffset, broker.HeaderSourceTimestamp, broker.HeaderSourceGroup,
		broker.HeaderMovedTo, broker.HeaderMovedChecksum, broker.HeaderPolicyAttempts,
		broker.HeaderRetryAt, broker.HeaderRetryGroup, broker.HeaderRetryRoute, broker.HeaderRedriveCount:
		return true
	}
	return false
}
