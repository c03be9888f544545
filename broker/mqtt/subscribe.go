package mqtt

import (
	"context"
	"fmt"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

const (
	subscribeTimeout = 10 * time.Second
	sendNoRetained   = 2 // as a shared subscription never does
)

// change is one step towards the subscription that a session should have.
type change struct {
	filter string
	drop   bool
}

// changes subscribes even in a resumed session, which may have another QoS or no
// subscription. One that gains or loses its Member has the new subscription before
// it drops the old, so that no message falls between them.
func (f *feed) changes() []change {
	cfg := &f.member.cfg
	want, other := f.filter, "$share/"+f.member.req.Group+"/"+f.filter
	if cfg.Member != "" && f.conn.Shared {
		want, other = other, want
	}
	all := []change{{want, cfg.Retire}}
	if f.conn.Resumed && f.conn.Shared {
		all = append(all, change{other, true})
	}
	return all
}

// ask sends the first change that is left.
func (f *feed) ask(id uint16) {
	c := f.todo[0]
	var request packets.Packet = &packets.Unsubscribe{PacketID: id, Topics: []string{c.filter}}
	if !c.drop {
		options := packets.SubOptions{Topic: c.filter, QoS: f.member.cfg.qos(), RetainHandling: sendNoRetained}
		request = &packets.Subscribe{PacketID: id, Subscriptions: []packets.SubOptions{options}}
	}
	if err := f.conn.Send(request); err != nil {
		f.conn.Fail(err)
	}
}

func (f *feed) answered(id uint16, codes []byte, p *packets.Properties) error {
	if len(codes) != 1 || len(f.todo) == 0 {
		return fmt.Errorf("the broker gave %d answers to %d subscriptions", len(codes), min(len(f.todo), 1))
	}
	switch reason, drop := mqttconn.NewReason(codes[0], p), f.todo[0].drop; {
	case reason.Code == mqttconn.IDInUse && id > 1: // some brokers mix up our ids with those of their deliveries
		f.ask(id - 1)
		return nil
	case drop && !f.member.cfg.Retire: // who may not drop it is unlikely to have it
	case reason.Code >= mqttconn.Failure && reason.Passing():
		return reason
	case reason.Code >= mqttconn.Failure:
		return queue.Final(reason)
	case !drop && reason.Code < f.member.cfg.qos():
		return queue.Final(f.member.lowerQoS(reason.Code))
	}
	if f.todo = f.todo[1:]; len(f.todo) > 0 {
		f.ask(id)
	} else {
		f.flow()
	}
	return nil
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
