package moveheader

import (
	"cmp"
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

	// From is the system of the source's broker, if the copy goes to another.
	From string

	// Changed is what transforms changed in this move.
	Changed Parts
}

// Mover is a route of a consumer.
type Mover struct {
	Group       string
	Topics      []string
	Fingerprint string // of the group and the chain
	IDHeader    string
}

// Stamper adds move headers to copies. It reuses its memory, so a result is
// valid only until the next call.
type Stamper struct {
	headers broker.Headers
	text    []byte

	first, last, origin instant
}

// instant is a time as text, which neighbouring copies mostly share.
type instant struct {
	milli int64
	text  []byte
}

// Stamp returns payload, which is source or a transform of it, as the copy that
// mv writes. The user's headers keep their bytes and order; ours follow, once.
func (s *Stamper) Stamp(mv *Move, source, payload *broker.Message) broker.Message {
	s.begin(payload)
	for _, h := range payload.Headers {
		if !Ours(h.Key) {
			s.headers = append(s.headers, h)
		}
	}
	from := place{Position: source.Position(), time: source.Time}
	if MayBeMoved(source) {
		from = place{Position: source.Origin(), time: source.OriginTime(), moved: source.Moved()}
	}
	s.addID(mv, source)
	s.addFailure(mv)
	s.addOrigin(mv, source, &from)
	s.addRouting(mv, payload, &from)
	return s.end(mv.To, payload)
}

// place is where a message first stood.
type place struct {
	broker.Position
	time   time.Time
	moved  bool   // since then
	readIn string // the topic where it was last read, retry topics aside
}

// Each partition has a Stamper, so one keeps no more than a usual copy needs.
const (
	ourHeaders  = 24
	keptHeaders = 256
	keptText    = 32 << 10
)

func (s *Stamper) begin(payload *broker.Message) {
	s.headers, s.text = slices.Grow(s.headers[:0], len(payload.Headers)+ourHeaders), s.text[:0]
}

func (s *Stamper) end(to string, payload *broker.Message) broker.Message {
	m := broker.Message{Topic: to, Key: payload.Key, Value: payload.Value, Headers: s.headers}.WithNative(payload.Native())
	// A header of a large message would keep all of it in memory.
	if cap(s.headers) > keptHeaders || cap(s.text) > keptText || payload.Size() > keptText {
		s.headers, s.text = nil, nil
	}
	return m
}

// Forget lets go of the last message's fetch buffer.
func (s *Stamper) Forget() { clear(s.headers[:cap(s.headers)]) }

func (s *Stamper) addID(mv *Move, source *broker.Message) {
	key := mv.Mover.IDHeader
	if id, present := s.headers.Lookup(key); len(id) > 0 {
		return
	} else if present { // an empty id is no id
		s.headers = slices.DeleteFunc(s.headers, func(h broker.Header) bool { return h.Key == key })
	}
	if id, _ := source.Headers.Lookup(key); len(id) > 0 { // a transform dropped it
		s.headers = append(s.headers, broker.Header{Key: key, Value: id})
	} else {
		s.add(key, identity.Append(s.text, *source, key))
	}
}

func (s *Stamper) addFailure(mv *Move) {
	s.addNumber(broker.HeaderFailedAttempts, int64(mv.Attempts.Failures))
	s.addText(broker.HeaderFailureReason, mv.Cause.Reason)
	s.addText(broker.HeaderFailureType, mv.Cause.Type)
	s.addText(broker.HeaderFailureStack, mv.Cause.Stack)
	s.addText(broker.HeaderFailurePolicy, mv.Policy)
	s.addTime(&s.first, broker.HeaderFirstFailureTime, mv.Attempts.First)
	s.addTime(&s.last, broker.HeaderFailureTime, mv.Time)
}

func (s *Stamper) addOrigin(mv *Move, source *broker.Message, origin *place) {
	s.addPlace(origin.Position, origin.time)

	group, readIn, changed := mv.Mover.Group, source.Topic, mv.Changed
	if origin.moved {
		if _, retried := source.Headers.Lookup(broker.HeaderRetryAt); retried && MayBeAddressed(source) {
			readIn = cmp.Or(source.Headers.Get(broker.HeaderFailureTopic), origin.Topic)
		}
		if first := source.Headers.Get(broker.HeaderSourceGroup); first != "" {
			group = first
		}
		s.addText(broker.HeaderRedriveCount, source.Headers.Get(broker.HeaderRedriveCount))
		s.addText(broker.HeaderRedrivenFrom, source.Headers.Get(broker.HeaderRedrivenFrom))
		changed |= parseParts(source.Headers.Get(broker.HeaderTransformed))
	}
	if changed != 0 {
		s.addText(broker.HeaderTransformed, changed.String())
	}
	s.addText(broker.HeaderSourceGroup, group)

	// A redrive goes to whoever failed last, who is mostly the first too.
	if origin.readIn = readIn; readIn != origin.Topic {
		s.addText(broker.HeaderFailureTopic, readIn)
	}
	if mv.Mover.Group != group {
		s.addText(broker.HeaderFailureGroup, mv.Mover.Group)
	}
	s.addText(broker.HeaderFailureSystem, mv.From)
}

func (s *Stamper) addPlace(origin broker.Position, at time.Time) {
	s.addText(broker.HeaderSourceTopic, origin.Topic)
	if origin.Offset != broker.NoOffset {
		s.addNumber(broker.HeaderSourcePartition, int64(origin.Partition))
		s.addNumber(broker.HeaderSourceOffset, origin.Offset)
	}
	s.addTime(&s.origin, broker.HeaderSourceTimestamp, at)
}

func (s *Stamper) addRouting(mv *Move, payload *broker.Message, origin *place) {
	s.addSeal(mv.To, payload)

	s.add(broker.HeaderPolicyAttempts, appendCounts(s.text, mv.Mover.Fingerprint, mv.Attempts.Steps))

	if !mv.Addressed {
		return
	}
	if !mv.Due.IsZero() {
		s.add(broker.HeaderRetryAt, mv.Due.UTC().AppendFormat(s.text, time.RFC3339Nano))
	}
	s.addText(broker.HeaderRetryGroup, mv.Mover.Group)
	// The topic where it was read says best which route it is on, even if that is split later.
	route := origin.readIn
	if !slices.Contains(mv.Mover.Topics, route) {
		route = mv.Mover.Topics[0]
	}
	if route != origin.Topic {
		s.addText(broker.HeaderRetryRoute, route)
	}
}

func appendCounts(text []byte, fingerprint string, counts []int) []byte {
	text, separator := append(text, fingerprint...), byte(':')
	for _, n := range counts {
		text, separator = strconv.AppendInt(append(text, separator), int64(n), 10), ','
	}
	return text
}

// WithAttempts returns the copy m with these counts of the chain that has this fingerprint.
func WithAttempts(m broker.Message, a identity.Attempts, fingerprint string) broker.Message {
	m.Headers = m.Headers.With(broker.HeaderFailedAttempts, []byte(strconv.Itoa(a.Failures))).
		With(broker.HeaderPolicyAttempts, appendCounts(nil, fingerprint, a.Steps))
	return m
}

// addSeal adds what makes the other headers count.
func (s *Stamper) addSeal(to string, payload *broker.Message) {
	s.addText(broker.HeaderMovedTo, to)
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], payload.Checksum())
	s.add(broker.HeaderMovedChecksum, hex.AppendEncode(s.text, sum[:]))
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

// addTime writes t to the millisecond.
func (s *Stamper) addTime(last *instant, key string, t time.Time) {
	if t.IsZero() {
		return
	}
	if milli := t.UnixMilli(); milli != last.milli || last.text == nil {
		*last = instant{milli, time.UnixMilli(milli).UTC().AppendFormat(last.text[:0], time.RFC3339Nano)}
	}
	s.headers = append(s.headers, broker.Header{Key: key, Value: last.text})
}

// Ours reports whether each move replaces the header with this key.
func Ours(key string) bool {
	switch key {
	case broker.HeaderFailedAttempts, broker.HeaderFailureReason, broker.HeaderFailureType,
		broker.HeaderFailureStack, broker.HeaderFailurePolicy, broker.HeaderFirstFailureTime,
		broker.HeaderFailureTime, broker.HeaderSourceTopic, broker.HeaderSourcePartition,
		broker.HeaderSourceOffset, broker.HeaderSourceTimestamp, broker.HeaderSourceGroup,
		broker.HeaderMovedTo, broker.HeaderMovedChecksum, broker.HeaderPolicyAttempts,
		broker.HeaderRetryAt, broker.HeaderRetryGroup, broker.HeaderRetryRoute, broker.HeaderRetrySequence,
		broker.HeaderRedriveCount, broker.HeaderRedrivenFrom, broker.HeaderFailureTopic, broker.HeaderFailureGroup,
		broker.HeaderFailureSystem, broker.HeaderTransformed, broker.HeaderTakenOverFrom, broker.HeaderMovedShort:
		return true
	}
	return false
}
