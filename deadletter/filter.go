package deadletter

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Filter chooses letters. One must meet every field that is set, and any one
// element of a list. The zero value chooses all.
type Filter struct {
	Causes    []CauseID
	Error     string // part of the error's text or type, in any case
	Source    string // the origin's topic
	Group     string
	Key       []byte // nil is any key
	MessageID string

	// Since and Until bound Letter.Failed: from Since, and before Until.
	Since, Until time.Time

	// At are places in the dead-letter topic. Only those are read.
	At []broker.Span

	States []State
}

// Match reports whether f chooses l.
func (f *Filter) Match(l *Letter) bool {
	return f.matchButPlace(l) && (len(f.At) == 0 || slices.ContainsFunc(f.At, func(s broker.Span) bool {
		return s.Partition == l.Message.Partition && s.Start <= l.Message.Offset && l.Message.Offset < s.End
	}))
}

func (f *Filter) matchButPlace(l *Letter) bool {
	return f.allows(l.State) &&
		(len(f.Causes) == 0 || slices.Contains(f.Causes, l.Cause)) &&
		(f.Source == "" || f.Source == l.Origin.Topic) &&
		(f.Group == "" || f.Group == l.Group) &&
		(f.MessageID == "" || f.MessageID == l.MessageID) &&
		(f.Key == nil || l.Message.Key != nil && bytes.Equal(f.Key, l.Message.Key)) &&
		(f.Since.IsZero() || !l.Failed.Before(f.Since)) &&
		(f.Until.IsZero() || l.Failed.Before(f.Until)) &&
		(f.Error == "" || mentions(l.Error, f.Error) || mentions(l.ErrorType, f.Error))
}

func (f *Filter) allows(s State) bool { return len(f.States) == 0 || slices.Contains(f.States, s) }

func mentions(text, part string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(part))
}

// within returns the parts of the topic's spans that f may choose from, in the
// order that a read needs.
func (f *Filter) within(whole []broker.Span) []broker.Span {
	if len(f.At) == 0 {
		return whole
	}
	var spans []broker.Span
	for _, s := range slices.SortedFunc(slices.Values(f.At), compareSpans) {
		if s.Partition >= 0 && s.Partition < len(whole) {
			s.Start, s.End = max(s.Start, whole[s.Partition].Start), min(s.End, whole[s.Partition].End)
			spans = appendSpan(spans, s)
		}
	}
	return spans
}

func compareSpans(a, b broker.Span) int {
	return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Start, b.Start))
}

// appendSpan adds s to sorted spans, as part of the last if it touches that.
func appendSpan(spans []broker.Span, s broker.Span) []broker.Span {
	if s.Start >= s.End {
		return spans
	}
	if n := len(spans) - 1; n >= 0 && spans[n].Partition == s.Partition && s.Start <= spans[n].End {
		spans[n].End = max(spans[n].End, s.End)
		return spans
	}
	return append(spans, s)
}

// ParsePlace reads a place in the topic as people write it: "2/17" is offset 17
// of partition 2, "2/17-40" goes on to offset 40, "2/17-" to the end, and "2" is
// the whole partition. The topic's name may come first, as in "orders.dlq/2/17".
func (t *Topic) ParsePlace(place string) (broker.Span, error) {
	partition, offsets, some := strings.Cut(strings.TrimPrefix(strings.TrimSpace(place), t.cfg.Topic+"/"), "/")
	id, err := strconv.ParseUint(partition, 10, 31)
	span, ok := broker.Span{End: math.MaxInt64}, true
	if some {
		span, ok = parseOffsets(offsets)
	}
	if err != nil || !ok {
		return span, fmt.Errorf("%q is no place in %q: write partition/offset, such as 0/17 or 0/17-40", place, t.cfg.Topic)
	}
	span.Partition = int(id)
	return span, nil
}

// parseOffsets reads "17", "17-40" or "17-".
func parseOffsets(text string) (broker.Span, bool) {
	from, to, isRange := strings.Cut(text, "-")
	first, err := strconv.ParseUint(from, 10, 62)
	if isRange && to == "" {
		return broker.Span{Start: int64(first), End: math.MaxInt64}, err == nil
	}
	last := first
	if isRange && err == nil {
		last, err = strconv.ParseUint(to, 10, 62)
	}
	return broker.Span{Start: int64(first), End: int64(last) + 1}, err == nil && first <= last
}
