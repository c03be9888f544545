package deadletter

import (
	"cmp"
	"fmt"
)

// An MQTT broker confirms a copy, and then drops it if the reader's session is full.
// A session commonly queues 1,000 messages. Other messages use that room too, and so
// do earlier runs, so a redrive counts on a tenth of it.
const (
	unconfirmedBurst = 100 // copies
	unconfirmedRate  = 100 // copies a second, unless the request has a rate
)

// dropsConfirmed reports whether the broker that takes the copies may drop one that it
// has confirmed. It goes by System, which a wrapper around the broker passes on.
func (t *Topic) dropsConfirmed() bool { return t.outlet().System() == "mqtt" }

// setPace decides how fast the plan's copies are sent. It refuses a run that could
// overflow a session, unless the operator has chosen its rate or its size.
func (p *planner) setPace() error {
	req := &p.Request
	p.Rate, p.DeliveryUnconfirmed = req.Rate, req.Action == Redrive && p.topic.dropsConfirmed()
	if !p.DeliveryUnconfirmed {
		return nil
	}
	if p.Count > unconfirmedBurst && req.Rate == 0 && req.Limit == 0 {
		return fmt.Errorf("%w: a redrive of %d letters over MQTT needs a rate or a limit, as does any of over %d: "+
			"the broker silently drops the copies that a reader's session has no room for, which is often 1,000 messages. "+
			"Give a rate that the running consumer keeps up with, or a limit that fits in its session", ErrRequest, p.Count, unconfirmedBurst)
	}
	p.Rate = cmp.Or(req.Rate, unconfirmedRate)
	return nil
}

func (p *planner) warnOfUnconfirmedDelivery() {
	if p.DeliveryUnconfirmed && p.Count > 0 {
		p.warn("delivery is unconfirmed: an MQTT broker silently drops the copies that a reader's session has no room for. "+
			"They are sent at %v a second at most, so the consumer must run and keep up. "+
			"If some do not arrive, restore their letters and redrive them again", p.Rate)
	}
}

// inFlightLimit is how many letters may be sent and not yet in the journal. Copies
// that gather while the broker is away all reach it at once, whatever the rate.
func (p *Plan) inFlightLimit() int64 {
	if p.DeliveryUnconfirmed {
		return unconfirmedBurst
	}
	return maxInFlight
}
