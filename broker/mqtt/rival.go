package mqtt

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/internal/mqttconn"
)

const (
	// A connection that lasts for fightPace is not being fought over.
	fightPace = 15 * time.Second
	strikeOut = 3
)

// rivalWatch notices a second process with the same client id on a broker that
// hangs up without saying why. To a client that looks like a broken link, except
// that a witness, which is a connection with another id, lives through it.
type rivalWatch struct {
	cutShort atomic.Bool // the last connection was, with no reason given
	witness  *mqttconn.Conn
	dismiss  *time.Timer // ends the witness once there is peace
	strikes  int
}

// suspected is called before each attempt to connect.
func (r *rivalWatch) suspected(ctx context.Context, b *Broker) bool {
	if !r.cutShort.Swap(false) {
		r.forget()
		return false
	}
	if r.witness != nil {
		select {
		case <-r.witness.Ping():
			r.strikes++
			r.dismiss.Reset(2 * fightPace)
			return r.strikes >= strikeOut
		case <-r.witness.Context().Done():
		case <-ctx.Done():
		}
	}
	r.forget()
	if witness, err := b.visit(ctx); err == nil { // a broker that is away shows in the attempt itself
		r.witness, r.dismiss = witness, time.AfterFunc(2*fightPace, witness.Abort)
	}
	return false
}

func (r *rivalWatch) forget() {
	if r.witness != nil {
		r.dismiss.Stop()
		r.witness.Abort()
	}
	r.witness, r.strikes = nil, 0
}
