package moveheader

import (
	"slices"
	"strconv"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/internal/shortheader"
)

// DropDetail returns m without the longest part of the failure's description
// that it has, and the name of that header. With none left the name is "".
func DropDetail(m broker.Message) (smaller broker.Message, dropped string) {
	for _, key := range []string{broker.HeaderFailureStack, broker.HeaderFailureReason, broker.HeaderFailureType} {
		if _, ok := m.Headers.Lookup(key); ok {
			m.Headers = m.Headers.Without(key)
			return m, key
		}
	}
	return m, ""
}

// DetailDropper is the Shrink of a [broker.Receipt] for a retry copy that is written
// again. That can spare only the failure's description.
type DetailDropper struct{}

// Shrink calls [DropDetail].
func (DetailDropper) Shrink(m broker.Message) (broker.Message, bool) {
	smaller, dropped := DropDetail(m)
	return smaller, dropped != ""
}

// Shorten returns the copy m with the short header in place of its move headers,
// or false if it has none. The short header has no due time and no counts, so it
// is not for a retry copy. An id that the origin gives again is left out too.
func Shorten(m broker.Message, idHeader string) (broker.Message, bool) {
	if _, full := m.Headers.Lookup(broker.HeaderMovedTo); !full {
		return m, false
	}
	var f shortheader.Fields
	for _, kept := range keptInShort(&f) {
		*kept.field = m.Headers.Get(kept.header)
	}
	if t := timeOf(&m, broker.HeaderSourceTimestamp); !t.IsZero() {
		f.Millis = strconv.FormatInt(t.UnixMilli(), 10)
	}
	id := derivedID(m)
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h broker.Header) bool {
		return Ours(h.Key) || id != "" && h.Key == idHeader && string(h.Value) == id
	})
	m.Headers = append(m.Headers, broker.Header{Key: broker.HeaderMovedShort, Value: shortheader.Encode(f, m.Topic, m.Checksum())})
	return m, true
}

// Strip returns the short copy m with the headers of source alone, or false if it
// cannot spare the short header: that may say that it is for one group, or that it
// was transformed.
func Strip(m broker.Message, source *broker.Message, idHeader string) (broker.Message, bool) {
	value, _ := m.Headers.Lookup(broker.HeaderMovedShort)
	if f, ok := shortheader.Parse(value, m.Topic, m.Checksum()); !ok || f.RetryGroup != "" || f.Transformed != "" {
		return m, false
	}
	m.Headers = m.Headers.Without(broker.HeaderMovedShort)
	if _, own := source.Headers.Lookup(idHeader); !own {
		m.Headers = m.Headers.Without(idHeader)
	}
	return m, true
}

// Expand undoes [Shorten], as far as the short header tells. It does nothing to a
// message that has no valid one.
func Expand(m *broker.Message, idHeader string) {
	value, ok := m.Headers.Lookup(broker.HeaderMovedShort)
	if !ok {
		return
	}
	// Another release may have moved it since, and kept the header as the user's.
	if without := (broker.Message{Topic: m.Topic, Key: m.Key, Value: m.Value, Headers: m.Headers.Without(broker.HeaderMovedShort)}); without.Moved() {
		return
	}
	f, ok := shortheader.Parse(value, m.Topic, m.Checksum())
	if !ok {
		return
	}
	var s Stamper
	s.headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h broker.Header) bool { return Ours(h.Key) })
	if _, has := m.Headers.Lookup(idHeader); !has {
		s.addText(idHeader, derivedID(*m))
	}
	for _, kept := range keptInShort(&f) {
		s.addText(kept.header, *kept.field)
	}
	if t := f.Time(); !t.IsZero() {
		s.addText(broker.HeaderSourceTimestamp, t.Format(time.RFC3339Nano))
	}
	s.addSeal(m.Topic, m)
	m.Headers = s.headers
}

// derivedID returns the id that follows from the origin of the copy m, or "".
func derivedID(m broker.Message) string {
	m.Partition = broker.NoPartition // or one with no origin would stand for its own
	if m.Origin().Partition == broker.NoPartition {
		return ""
	}
	return identity.Of(m)
}

type shortField struct {
	header string
	field  *string
}

func keptInShort(f *shortheader.Fields) []shortField {
	return []shortField{
		{broker.HeaderFailedAttempts, &f.Attempts},
		{broker.HeaderSourceTopic, &f.Topic},
		{broker.HeaderSourcePartition, &f.Partition},
		{broker.HeaderSourceOffset, &f.Offset},
		{broker.HeaderSourceGroup, &f.Group},
		{broker.HeaderRedriveCount, &f.Redrives},
		{broker.HeaderTransformed, &f.Transformed},
		{broker.HeaderFailureTopic, &f.FailureTopic},
		{broker.HeaderFailureGroup, &f.FailureGroup},
		{broker.HeaderFailureSystem, &f.FailureSystem},
		{broker.HeaderRetryGroup, &f.RetryGroup},
	}
}
