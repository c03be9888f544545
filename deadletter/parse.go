package deadletter

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// parser reads headers into a letter. It copies nothing, and remembers what
// neighbouring records mostly share.
type parser struct {
	idHeader string
	noCause  bool // nobody will look at it, and it is the dearest field

	meanings []*meaning // of the last record's headers
	times    [fields]parsedTime
	scratch  []byte

	dialect *dialect
	found   [fields]*broker.Header
	letter  *Letter
	headers broker.Headers // of the letter, with a short header written out in full
}

type parsedTime struct {
	text []byte
	time time.Time
}

// text is safe because a message's bytes are read-only.
func text(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func (p *parser) parse(m *broker.Message, l *Letter) {
	*l = Letter{Message: *m, Format: Unknown, Origin: broker.Position{Partition: broker.NoPartition, Offset: broker.NoOffset}, idHeader: p.idHeader}
	p.letter, l.first = l, l.Origin
	if _, short := m.Headers.Lookup(broker.HeaderMovedShort); short {
		m = p.expand(*m)
	}
	p.headers = m.Headers
	movedTo, _ := m.Headers.Lookup(broker.HeaderMovedTo)
	sealed := movedTo != nil && intact(*m, movedTo)
	p.choose(m.Headers, sealed && string(movedTo) == m.Topic)
	if p.dialect != nil {
		l.Format = p.dialect.format
		if p.dialect == native && movedTo != nil && (p.found[policy] != nil || string(movedTo) == m.Topic) {
			l.Format, l.borrowed = Mulligan, !sealed
		}
		p.readOrigin()
		p.readFailure()
	}
	if l.borrowed {
		l.Damage = append(l.Damage, broker.HeaderMovedChecksum)
	}
	if sealed {
		p.readRedrives(m.Headers)
		if parts, _ := m.Headers.Lookup(broker.HeaderTransformed); len(parts) > 0 {
			l.Transformed = strings.SplitN(text(parts), ",", 3)
		}
	}
	id, ok := m.Headers.Lookup(p.idHeader)
	if !ok {
		id, _ = m.Headers.Lookup(watermillID)
	}
	if l.MessageID = text(id); l.Failed.IsZero() {
		l.Failed = m.Time
	}
	if !p.noCause {
		l.Cause = causeOf(l, &p.scratch)
	}
}

// expand returns m with the move headers that its short header stands for.
func (p *parser) expand(m broker.Message) *broker.Message {
	if moveheader.Expand(&m, p.idHeader); !m.Moved() {
		p.letter.Damage = append(p.letter.Damage, broker.HeaderMovedShort)
	}
	return &m
}

// intact reports whether m has the key and value that its move headers were
// written for. They then count in a mirrored topic too.
func intact(m broker.Message, movedTo []byte) bool {
	m.Topic = text(movedTo)
	return m.Moved()
}

// choose finds the dialect and its headers. A message may have passed through
// several frameworks, and each adds its headers at the end. An origin alone is
// the least telling, as redrives and users' own code leave one behind.
func (p *parser) choose(headers broker.Headers, movedHere bool) {
	for len(p.meanings) < len(headers) {
		p.meanings = append(p.meanings, nil)
	}
	var telling, other *dialect
	for i := range headers {
		known := p.meanings[i]
		if known == nil || known.name != headers[i].Key {
			known = meanings[headers[i].Key]
			p.meanings[i] = known
		}
		switch {
		case known == nil || known.dialect == nil:
		case known.field >= errorText && known.field <= policy:
			if telling == nil || !known.dialect.yields {
				telling = known.dialect
			}
		case known.field != nothing && (other == nil || known.dialect != native):
			other = known.dialect
		}
	}
	if p.dialect = cmp.Or(telling, other); movedHere {
		p.dialect = native
	}
	clear(p.found[:])
	for i, known := range p.meanings[:len(headers)] {
		if known != nil && known.dialect == p.dialect && p.dialect != nil &&
			(p.found[known.field] == nil || !p.dialect.firsts || known.field > group) {
			p.found[known.field] = &headers[i]
		}
	}
}

func (p *parser) readOrigin() {
	l := p.letter
	l.Origin.Topic, l.Group, l.OriginTime = p.text(originTopic), p.text(group), p.time(originTime)
	l.OriginSystem = p.text(originSystem)
	partition, hasPartition := p.number(originPartition, broker.NoPartition, math.MaxInt32)
	if offset, ok := p.number(originOffset, 0, math.MaxInt64); ok && hasPartition {
		l.Origin.Partition, l.Origin.Offset = int(partition), offset
	}
	if l.Format == KafkaConnect && l.Group != "" {
		l.Group = "connect-" + l.Group // a sink connector's group
	}
	l.first, l.firstGroup, l.Group = l.Origin, l.Group, cmp.Or(p.text(failedGroup), l.Group)
	if topic := p.text(failedTopic); topic != "" {
		l.Origin = broker.Position{Topic: topic, Partition: broker.NoPartition, Offset: broker.NoOffset}
	}
}

func (p *parser) readFailure() {
	l := p.letter
	l.Error, l.ErrorType = p.text(errorText), cmp.Or(p.text(causeType), p.text(errorType))
	l.Stack, l.Policy = p.text(stack), p.text(policy)
	l.FirstFailed, l.Failed = p.time(firstFailed), p.time(failed)
	if cause := p.text(causeText); cause != "" && !strings.Contains(l.Error, cause) {
		l.Error = strings.TrimPrefix(l.Error+": "+cause, ": ")
	}
	if l.Format == KafkaStreams { // some versions put the message after the class
		class, message, _ := strings.Cut(l.ErrorType, ": ")
		l.ErrorType, l.Error = class, cmp.Or(l.Error, message)
	}
	if n, ok := p.number(nextAttempt, 1, math.MaxInt32); ok {
		l.Attempts = int(n) - 1
	} else if n, ok := p.number(attempts, 0, math.MaxInt32); ok {
		l.Attempts = int(n)
	} else if n, ok := p.number(retries, 0, math.MaxInt32-1); ok {
		l.Attempts = int(n) + 1
	}
}

func (p *parser) readRedrives(headers broker.Headers) {
	count, ok := headers.Lookup(broker.HeaderRedriveCount)
	if !ok {
		return
	}
	n, err := strconv.ParseUint(text(count), 10, 30)
	if err != nil {
		n, p.letter.Damage = 1, append(p.letter.Damage, broker.HeaderRedriveCount)
	}
	from, _ := headers.Lookup(broker.HeaderRedrivenFrom)
	p.letter.Redrives, p.letter.redrivenFrom = int(n), text(from)
}

func (p *parser) text(f field) string {
	if h := p.found[f]; h != nil {
		return text(h.Value)
	}
	return ""
}

func (p *parser) number(f field, least, most int64) (n int64, ok bool) {
	h := p.found[f]
	if h == nil {
		return 0, false
	}
	if p.dialect.binary {
		size := len(h.Value)
		if ok = size == 1 || size == 4 || size == 8; ok {
			n = int64(int8(h.Value[0]))
			for _, b := range h.Value[1:] {
				n = n<<8 | int64(b)
			}
		}
	} else {
		var err error
		n, err = strconv.ParseInt(text(h.Value), 10, 64)
		ok = err == nil
	}
	if !ok || n < least || n > most {
		p.letter.Damage = append(p.letter.Damage, h.Key)
		return 0, false
	}
	return n, true
}

// lastMilli is in the last year that RFC 3339 can write.
const lastMilli = 253402214400000

func (p *parser) time(f field) time.Time {
	h := p.found[f]
	switch {
	case h == nil:
		return time.Time{}
	case p.dialect.binary:
		if milli, ok := p.number(f, -1, lastMilli); ok && milli >= 0 {
			return time.UnixMilli(milli)
		}
		return time.Time{}
	case p.dialect.format == KafkaKonsumer:
		if nano, ok := p.number(f, 0, math.MaxInt64); ok && nano > 0 {
			return time.Unix(0, nano)
		}
		return time.Time{}
	}
	last := &p.times[f]
	if last.text == nil || string(h.Value) != string(last.text) {
		t, err := time.Parse(time.RFC3339Nano, text(h.Value))
		if err != nil || t.UnixMilli() > lastMilli || t.Year() < 1 {
			p.letter.Damage = append(p.letter.Damage, h.Key)
			return time.Time{}
		}
		*last = parsedTime{append(last.text[:0], h.Value...), t.UTC()}
	}
	return last.time
}

// stale reports whether a header tells of the failure of the letter just parsed.
// Another dialect's names may be the user's own.
func (p *parser) stale(key string) bool {
	if p.dialect == nil || p.dialect == native {
		return false
	}
	_, ok := p.dialect.names[key]
	return ok
}
