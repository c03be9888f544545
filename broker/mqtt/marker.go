package mqtt

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/mqttconn"
)

// To a new process, a session that has expired looks like one that never was. So each
// session has a marker: a second session that gets no messages, and that expires this much
// later. It needs no right to a topic, and no other client sees it.
const markerOutlives = 365 * 24 * time.Hour

// history is what a member knows of the session of one filter.
type history struct {
	opened bool // by this process
	wasNew bool // when it was first opened
	marked bool

	nextID uint16 // after that of the last new delivery, or zero; owned by the feed's reader
}

// noteSession reports what a new connection shows of its session.
func (m *member) noteSession(h *history, conn *mqttconn.Conn, filter string) {
	asked := m.cfg.expiry().Truncate(time.Second)
	switch {
	case asked == 0:
	case !h.opened:
		if h.opened, h.wasNew = true, !conn.Resumed; conn.Expiry < asked {
			m.notify(broker.Notice{Kind: broker.UnsafeTopic, Topic: filter, Err: fmt.Errorf(
				"the broker keeps a session for %v, not the %v of SessionExpiry, so a longer outage loses messages; "+
					"raise the broker's limit, or lower SessionExpiry to accept it", conn.Expiry, asked)})
		}
	case !conn.Resumed:
		m.reportForgotten(filter)
	}
}

func (m *member) reportForgotten(filter string) {
	m.notify(broker.Notice{Kind: broker.OffsetReset, Topic: filter, Err: fmt.Errorf(
		"the broker has forgotten the session %q, with its messages and those published since; "+
			"check that it has persistence, and that SessionExpiry outlasts an outage", m.clientID(filter))})
}

// mark leaves a marker for a session that is open, and reports if one was there without
// its session. A broker may refuse the marker, which costs only that report.
func (m *member) mark(ctx context.Context, h *history, filter string) {
	if !h.opened || h.marked {
		return
	}
	h.marked = true
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	l, err := m.listenIn(ctx, m.marker(filter, min(m.cfg.expiry()+markerOutlives, math.MaxUint32*time.Second)))
	if err != nil {
		return
	}
	defer l.close()
	switch {
	case !l.conn.Resumed: // RabbitMQ keeps no session that has never subscribed
		_ = l.subscribe(ctx, probeRoots[0]+"unused")
	case h.wasNew:
		m.reportForgotten(filter)
	}
}

// removeMarker lets a session expire without a report.
func (m *member) removeMarker(ctx context.Context, filter string) {
	if l, err := m.listenIn(ctx, m.marker(filter, 0)); err == nil {
		l.close()
	}
}

// marker has an id as long as that of its session, as brokers limit the length.
func (m *member) marker(filter string, expiry time.Duration) mqttconn.Session {
	return mqttconn.Session{ClientID: m.clientID("$share/marker/" + filter), Expiry: expiry}
}
