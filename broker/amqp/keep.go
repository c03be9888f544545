package amqp

import amqp091 "github.com/rabbitmq/amqp091-go"

// keep adds a second copy of the headers that are at risk on the way.
func keep(table amqp091.Table, atRisk func(key string, value any) bool) {
	var kept amqp091.Table
	for key, value := range table {
		if !reserved(key) && atRisk(key, value) {
			if kept == nil {
				kept = make(amqp091.Table)
			}
			kept[key] = pack(value)
		}
	}
	if kept != nil {
		table[wireKept] = kept
	}
}

// dropDoubles leaves only the second copy of each header that has one, and reports
// whether that changed anything.
func dropDoubles(table amqp091.Table) bool {
	kept, _ := table[wireKept].(amqp091.Table)
	before := len(table)
	for key := range kept {
		delete(table, key)
	}
	return len(table) < before
}

// hideDecimals leaves text in place of each header that has a decimal, after keep. A
// stream answers one by closing the connection.
func hideDecimals(table amqp091.Table) {
	for key, value := range table {
		if hasDecimal(value) {
			table[key] = wireValue(textOf(value))
		}
	}
}

// A wait queue overwrites the record of earlier deaths. A stream drops x-death,
// whatever its type.
func riskedByWaiting(key string, _ any) bool    { return death(key) }
func riskedByStream(key string, value any) bool { return fragile(value) || key == "x-death" }

// protect readies o for a stream, unless it is known to go to a queue. The broker
// is asked once, and cannot tell what is behind an exchange.
func (p *publisher) protect(o *outgoing) {
	kind, asked := p.kinds[o.Target]
	keep(o.Headers, func(key string, value any) bool {
		if !riskedByStream(key, value) {
			return false
		}
		if !asked && o.Exchange == "" {
			if is, err := p.conn.isStream(o.RoutingKey); is {
				kind = toStream
			} else if err == nil {
				kind = toQueue
			}
			p.kinds[o.Target], asked = kind, true
		}
		return kind != toQueue
	})
	if _, suspect := p.b.likeStream.Load(o.Target); kind == toStream || kind == toUnknown && suspect {
		hideDecimals(o.Headers)
	}
}

// targetKind is where a target leads.
type targetKind int

const (
	toUnknown targetKind = iota
	toQueue
	toStream
)
