package moveheader

import (
	"strconv"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Redrive is all that the headers of a dead letter tell as it is sent back.
type Redrive struct {
	To    string
	For   string // the one group that is to handle it, if any
	Route string // the topic whose route failed it, if a retry topic could not tell from Origin
	Count int    // this redrive included

	Origin      broker.Position // its Offset may be unknown
	OriginTime  time.Time
	OriginGroup string

	Transformed string // the letter's header of that name
}

// StampRedrive returns the copy of letter that rd writes. It tells of no
// failure, so its budget of attempts is fresh, and it keeps its origin, so its
// identity is the same. Headers for which stale holds are left out.
func (s *Stamper) StampRedrive(rd *Redrive, letter *broker.Message, stale func(key string) bool) broker.Message {
	s.begin(letter)
	for _, h := range letter.Headers {
		if !Ours(h.Key) && !stale(h.Key) {
			s.headers = append(s.headers, h)
		}
	}
	s.addPlace(rd.Origin, rd.OriginTime)
	s.addText(broker.HeaderSourceGroup, rd.OriginGroup)
	s.addText(broker.HeaderTransformed, rd.Transformed)
	s.addNumber(broker.HeaderRedriveCount, int64(rd.Count))

	from := append(append(s.text, letter.Topic...), '/')
	from = append(strconv.AppendInt(from, int64(letter.Partition), 10), '/')
	from = append(strconv.AppendInt(from, letter.Offset, 10), '@')
	s.add(broker.HeaderRedrivenFrom, strconv.AppendInt(from, letter.Time.UnixMilli(), 10))

	s.addSeal(rd.To, letter)
	s.addText(broker.HeaderRetryGroup, rd.For)
	s.addText(broker.HeaderRetryRoute, rd.Route)
	return s.end(rd.To, letter)
}
