package amqp

import (
	"slices"
	"sync"
	"time"
)

const (
	// An acknowledgement is held back for about as long as it would take the broker to
	// work through a window of single ones.
	ackCost   = 40 * time.Microsecond
	maxLinger = 10 * time.Millisecond

	// Those behind an unsettled message wait up to gapLingers times as long. It is most
	// often one whose copy is being confirmed, and then one acknowledgement covers all.
	gapLingers = 5

	// smallWindow is a prefetch below which to hold any back would starve the consumer.
	smallWindow = 16
)

// acks gathers a channel's acknowledgements, because each costs a quorum queue an
// entry in its log, and one that is cumulative costs no more.
type acks struct {
	send   func(tag uint64, cumulative bool) error
	window int
	linger time.Duration
	timer  *time.Timer

	mu      sync.Mutex
	through uint64   // every tag up to it is settled
	held    int      // of those, not sent
	beyond  []uint64 // settled, not sent, and perhaps with an unsettled one before them
	single  uint64   // the highest tag that was sent alone
	lingers int      // since through last moved
	waiting bool     // the timer runs
	sent    bool     // since the last flush
}

func newAcks(send func(uint64, bool) error, window int) *acks {
	a := &acks{send: send, window: window, linger: min(time.Duration(window)*ackCost, maxLinger)}
	a.timer = time.AfterFunc(time.Hour, a.expire)
	a.timer.Stop()
	return a
}

// expire ignores a failure to send, since the channel has then ended.
func (a *acks) expire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	// A gap that has outlasted the wait once is not waited for again.
	if a.lingers++; len(a.beyond) > 0 && a.through >= a.single && a.lingers < gapLingers {
		_ = a.sendPrefix()
		a.timer.Reset(a.linger)
		return
	}
	_ = a.sendAll()
}

// add takes what [queue.Link.Ack] is given.
func (a *acks) add(prefix, beyond []uint64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.beyond = append(a.beyond, beyond...)
	if len(prefix) > 0 {
		a.through, a.held = max(a.through, prefix[len(prefix)-1]), a.held+len(prefix)
		a.lingers = 0
		slices.Sort(a.beyond)
		n := 0
		for ; n < len(a.beyond) && a.beyond[n] <= a.through+1; n++ {
			a.through = max(a.through, a.beyond[n])
		}
		a.beyond, a.held = slices.Delete(a.beyond, 0, n), a.held+n
	}
	if a.window < smallWindow {
		return a.sendAll()
	}
	if a.held >= a.window/4 {
		if err := a.sendPrefix(); err != nil {
			return err
		}
		a.waiting = false // the broker has room, so the rest can wait anew
	}
	if !a.waiting {
		a.waiting = true
		a.timer.Reset(a.linger)
	}
	return nil
}

// flush sends all, and reports whether any were sent since it was last called.
func (a *acks) flush() (sent bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	err = a.sendAll()
	sent, a.sent = a.sent, false
	return sent, err
}

func (a *acks) sendPrefix() error {
	if a.held == 0 {
		return nil
	}
	a.held, a.sent = 0, true
	return a.send(a.through, true)
}

func (a *acks) sendAll() error {
	a.timer.Stop()
	err := a.sendPrefix()
	for _, tag := range a.beyond {
		if a.sent, a.single = true, max(a.single, tag); err == nil {
			err = a.send(tag, false)
		}
	}
	a.beyond, a.waiting = a.beyond[:0], false
	return err
}
