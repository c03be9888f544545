package consumer

import (
	"fmt"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// passedOver is what a partition has read of copies for other groups.
type passedOver struct {
	count, reported int
	group           string // of the last
	tookOne         bool   // it has also read a message that was for this group
}

// passOver settles a copy that is addressed to another group.
func (p *partition) passOver(m *broker.Message, to moveheader.Address) {
	p.ack(m.Offset)
	p.g.stranded.PassedOver(m.Position(), to)
	p.passedOver.count, p.passedOver.group = p.passedOver.count+1, to.Group
	if p.position = m.Offset + 1; p.g.report.wants(PassedOver) {
		p.events = append(p.events, Event{Kind: PassedOver, Message: *m})
	}
}

// reportPassedOver tells of a source from which this group handles nothing: at
// first, and then each time that the count has grown tenfold. In a shared retry
// topic that is usual.
func (p *partition) reportPassedOver() {
	o := &p.passedOver
	if o.tookOne || p.topic.source == nil || o.count == 0 || o.count < 10*o.reported {
		return
	}
	o.reported = o.count
	ev := p.event(AllPassedOver, p.position)
	ev.Count, ev.Err = o.count, fmt.Errorf("the last was for group %q; if they are its dead letters, add DeadLetter() to the move that writes them", o.group)
	p.events = append(p.events, *ev)
}
