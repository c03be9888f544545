package mqtt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

const firstMember = "0"

// member is one consumer's place in its group, through all its connections.
type member struct {
	broker.Subscription
	*Broker
	req         broker.Request
	window      window
	sessions    []history // by claim
	started     bool      // it has been connected
	stopRouting func()    // of its copies to its subtopics
	rival       rivalWatch
}

// prepare refuses what it can before any session is opened, which would stop a running
// process with the same Member.
func (m *member) prepare(ctx context.Context) (err error) {
	if err := m.check(); err != nil {
		return err
	}
	if err := m.checkDots(ctx); err != nil {
		return err
	}
	// If the login was refused, the session's own error says more.
	if m.window, err = m.findWindow(ctx, m.req.Topics); err != nil || queue.IsRefused(m.window.unmeasured) {
		return err
	}
	return m.cfg.checkInPlaceWait(m.req.InPlaceWait, m.window)
}

// check returns every mistake that shows without a broker.
func (m *member) check() error {
	errs := []error{checkRequest(m.req), m.cfg.checkMoves(m.req.Destinations, m.req.Reads()), m.cfg.checkWaitsInSources(m.req)}
	for _, subtopic := range m.ownSubtopics() {
		if matchesAny(m.req.Reads(), subtopic) {
			errs = append(errs, fmt.Errorf("this member's retry copies go to %q, which one of its filters matches; choose a retry topic outside that filter", subtopic))
		}
	}
	return errors.Join(errs...)
}

// ownSubtopics returns the topics that only this member writes and reads.
func (m *member) ownSubtopics() (topics []string) {
	if m.cfg.Member == "" {
		return nil
	}
	for _, name := range retryTopics(m.req) {
		topics = append(topics, retryTopic{name, m.req.Group}.ofMember(m.cfg.Member))
	}
	return topics
}

func (m *member) Close(ctx context.Context) error {
	defer m.rival.forget()
	defer m.stopRouting()
	return m.Subscription.Close(ctx)
}

func (m *member) notify(n broker.Notice) {
	if m.req.Notify != nil {
		m.req.Notify(n)
	}
}

// clientID names a session, so a change to it strands every user's messages.
func (m *member) clientID(filter string) string {
	sum := sha256.Sum256([]byte(m.req.Group + "/" + m.cfg.member() + "/" + filter))
	return fmt.Sprintf("%s-%s-%s-%x", m.cfg.ClientID, m.req.Group, m.cfg.member(), sum[:6])
}

func (m *member) connect(ctx context.Context, in *queue.Inbox[delivery]) (queue.Link[delivery], error) {
	if m.rival.suspected(ctx, m.Broker) {
		return nil, m.takenOver(errors.New("the broker keeps closing this member's connections, and no other"))
	}
	l, err := m.openAll(ctx, in)
	if err != nil {
		in.Fail(err)
		_ = l.Close(ctx) // it cannot fail
		return nil, err
	}
	l[0].start(func() error { return m.reconnectForUnsent(l) })
	if m.started = true; m.cfg.Retire {
		l[0].start(func() error { return m.retire(l) })
	}
	return l, nil
}

// openAll returns the feeds that it has opened, also with an error.
func (m *member) openAll(ctx context.Context, in *queue.Inbox[delivery]) (l link, err error) {
	for claim, c := range in.Claims() {
		f, err := m.open(ctx, in, claim)
		if err != nil {
			return l, fmt.Errorf("subscribe to %q: %w", c.Topic, err)
		}
		l = append(l, f)
	}
	return l, l.each(func(f *feed) error {
		if m.mark(ctx, &m.sessions[f.claim], f.filter); m.started || f.copiesTopic == "" {
			return nil
		}
		return f.checkRoundTrip(ctx)
	})
}

func (m *member) open(ctx context.Context, in *queue.Inbox[delivery], claim int) (*feed, error) {
	filter := in.Claims()[claim].Topic
	conn, err := m.dialer.Dial(ctx, mqttconn.Session{ClientID: m.clientID(filter), Expiry: m.cfg.expiry(), Window: uint16(m.cfg.ReceiveMaximum)})
	if err != nil {
		return nil, err
	}
	if err := m.accept(conn, filter); err != nil {
		conn.Abort()
		return nil, queue.Final(err)
	}
	m.noteSession(&m.sessions[claim], conn, filter)

	f := startFeed(m, conn, in, claim)
	if err := f.subscribed(ctx); err != nil {
		in.Fail(err)
		f.close(ctx)
		return nil, err
	}
	return f, nil
}

// accept returns why a broker cannot keep the promise for a filter.
func (m *member) accept(conn *mqttconn.Conn, filter string) error {
	switch {
	case conn.Expiry == 0 && m.cfg.SessionExpiry != EndsWithConnection:
		return errors.New("the broker ends a session with its connection, so a restart would lose messages; " +
			"let it keep sessions, or set SessionExpiry to mqtt.EndsWithConnection")
	case conn.MaxQoS < m.cfg.qos():
		return m.lowerQoS(conn.MaxQoS)
	case !conn.Wildcards && hasWildcard(filter):
		return errors.New("the broker has no wildcard subscriptions; list the topics by name")
	case !conn.Shared && m.cfg.member() != firstMember:
		return fmt.Errorf("the broker has no shared subscriptions, so Member %q would get every message that the others get; run one process, and leave Member unset", m.cfg.member())
	case len(m.req.Destinations) > 0:
		return confirmsWrites(conn)
	}
	return nil
}

func (m *member) lowerQoS(granted byte) error {
	way := "set QoS to 1"
	if granted == 0 {
		way = "set QoS to mqtt.AtMostOnce, which loses messages when a connection ends"
	}
	return fmt.Errorf("the broker grants QoS %d, not %d; raise its limit, or %s", granted, m.cfg.qos(), way)
}

func (m *member) takenOver(sign error) error {
	return queue.Final(fmt.Errorf("another process has taken over as Member %q of group %q; give each process a Member of its own: %w", m.cfg.member(), m.req.Group, sign))
}

// link has a feed for each claim. MQTT acknowledges in order, so on one connection
// a held message would hold back the acknowledgements of every filter.
type link []*feed

func (l link) Ack(claim int, prefix, _ []delivery) error {
	l[claim].ack(prefix)
	return nil
}

func (l link) Sync(ctx context.Context) error {
	return l.each(func(f *feed) error { return f.sync(ctx) })
}

func (l link) Close(ctx context.Context) error {
	return l.each(func(f *feed) error {
		f.close(ctx)
		return nil
	})
}

func (l link) each(do func(*feed) error) error {
	errs := make([]error, len(l))
	var all sync.WaitGroup
	for i, f := range l {
		all.Go(func() { errs[i] = do(f) })
	}
	all.Wait()
	return errors.Join(errs...)
}
