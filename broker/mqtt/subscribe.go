package mqtt

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

const (
	subscribeTimeout = 10 * time.Second
	sendNoRetained   = 2 // as a shared subscription never does

	// firstRequestID is far from the ids of a new session's deliveries.
	firstRequestID = math.MaxUint16
)

// change is one step towards the subscriptions that a session should have.
type change struct {
	filter string
	drop   bool
}

// answer is a broker's SUBACK or UNSUBACK.
type answer struct {
	codes      []byte
	properties *packets.Properties
}

func (f *feed) sharedFilter() string { return "$share/" + f.member.req.Group + "/" + f.filter }

// shares reports whether the group's members share the filter.
func (f *feed) shares() bool { return f.member.cfg.Member != "" && f.conn.Shared }

// mustLeaveShare reports whether the session may have a shared subscription that it should not.
func (f *feed) mustLeaveShare() bool {
	return f.conn.Resumed && f.conn.Shared && (f.member.cfg.Retire || !f.shares())
}

// changes returns at least one. It subscribes even in a resumed session, which may have
// another QoS or no subscription. One that gains its Member has the new subscription
// before it drops the old, so that no message falls between them.
//
// A member's retry topic has the subscription of a source too, for what others write
// there: a redrive, or a release that knows no subtopics.
func (f *feed) changes() (all []change) {
	if f.copiesTopic != "" {
		all = append(all, change{filter: f.copiesTopic})
	}
	switch retire := f.member.cfg.Retire; {
	case f.copiesTopic == f.filter:
	case retire || !f.shares():
		all = append(all, change{f.filter, retire})
	case f.conn.Resumed:
		all = append(all, change{filter: f.sharedFilter()}, change{f.filter, true})
	default:
		all = append(all, change{filter: f.sharedFilter()})
	}
	return all
}

// updateSubscriptions makes the changes, of which the first is sent already. It leaves a
// shared subscription last, because HiveMQ keeps the backlog with that and not in the session.
func (f *feed) updateSubscriptions(changes []change) error {
	err := f.confirm(changes[0])
	for _, c := range changes[1:] {
		if err == nil {
			err = f.apply(c)
		}
	}
	if err != nil {
		return err
	}
	f.flow()
	if f.mustLeaveShare() {
		if err := f.awaitDrained(); err != nil {
			return err
		}
		if err := f.apply(change{f.sharedFilter(), true}); err != nil {
			return err
		}
	}
	close(f.updated)
	return nil
}

func (f *feed) apply(c change) error {
	f.ask(c, firstRequestID)
	return f.confirm(c)
}

func (f *feed) ask(c change, id uint16) {
	var request packets.Packet = &packets.Unsubscribe{PacketID: id, Topics: []string{c.filter}}
	if !c.drop {
		options := packets.SubOptions{Topic: c.filter, QoS: f.member.cfg.qos(), RetainHandling: sendNoRetained}
		request = &packets.Subscribe{PacketID: id, Subscriptions: []packets.SubOptions{options}}
	}
	if err := f.conn.Send(request); err != nil {
		f.conn.Fail(err)
	}
}

// confirm waits for the answer to a change that was asked for with firstRequestID.
func (f *feed) confirm(c change) error {
	for id := uint16(firstRequestID); ; {
		a, err := receiveFrom(f.inbox.Context(), f.conn, f.answers)
		if err != nil {
			return err
		}
		if len(a.codes) != 1 {
			return fmt.Errorf("the broker gave %d answers to one subscription", len(a.codes))
		}
		switch reason := mqttconn.NewReason(a.codes[0], a.properties); {
		case reason.Code == mqttconn.IDInUse && id > 1: // some brokers mix up our ids with those of their deliveries
			id--
			f.ask(c, id)
			continue
		case c.drop && !f.member.cfg.Retire: // who may not drop it is unlikely to have it
		case reason.Code >= mqttconn.Failure && reason.Passing():
			return fmt.Errorf("the filter %q: %w", c.filter, reason)
		case reason.Code >= mqttconn.Failure:
			return queue.Final(fmt.Errorf("the filter %q: %w", c.filter, reason))
		case !c.drop && reason.Code < f.member.cfg.qos():
			return queue.Final(f.member.lowerQoS(reason.Code))
		}
		return nil
	}
}

// subscribed waits for the broker's answers. Those come behind a session's backlog,
// so a first message ends the wait too, and a refusal then ends the connection later.
func (f *feed) subscribed(ctx context.Context) error {
	select {
	case <-f.flowing:
		return nil
	case <-f.conn.Context().Done():
		return f.lost()
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(subscribeTimeout):
		return fmt.Errorf("no answer within %v", subscribeTimeout)
	}
}
