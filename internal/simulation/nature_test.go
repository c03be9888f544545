package simulation

import (
	"fmt"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

// nature is how a message behaves whenever it is tried.
type nature struct {
	poison history.Failure
	kills  place // where it kills the process; it fails until it gets there
	breaks place // where the chain's code fails for it, until the faults stop
	size   size

	calls, releases int
	noRoomForOrigin bool // a letter of it was refused even with the short header
}

// place is a piece of the user's code.
type place int

const (
	nowhere place = iota
	inHandler
	inSecondAttempt
	inFilter
	inHook
	inTransform
)

// size says which writes of a message the brokers refuse.
type size int

const (
	fits size = iota

	noRoomForHeaders // a copy fits only with the short header, for ever

	// These last until the faults stop.
	copyTooLarge
	copyInvalid
	notificationTooLarge
	firstNotificationTooLarge // of two
)

func (w *world) newNature(d dice) (n nature) {
	if d.oneIn(w.Killers) {
		n.kills = pick(d, inHandler, inHandler, inSecondAttempt, inSecondAttempt, inFilter, inHook, inHook, inTransform)
	}
	if d.oneIn(w.Poison) {
		n.poison = pick(d, poisons...)
	}
	if d.oneIn(w.Oversized) {
		n.size = pick(d, noRoomForHeaders, noRoomForHeaders, copyTooLarge, copyInvalid, notificationTooLarge, firstNotificationTooLarge)
	}
	if d.oneIn(w.BadFilters) {
		n.breaks = inFilter
	} else if d.oneIn(w.BadHooks) {
		n.breaks = pick(d, inHook, inTransform)
	}
	return n
}

// natureOf leaves out what has stopped with the faults.
func (w *world) natureOf(m broker.Message) nature {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.natures[record.ID(m)]
	if w.calm && time.Since(w.calmSince) >= w.Lingers {
		if n.breaks = nowhere; n.size != noRoomForHeaders {
			n.size = fits
		}
	}
	return n
}

// mend plays the operator who fixes the code that m crashes.
func (w *world) mend(m broker.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.natures[record.ID(m)].kills = nowhere
}

// released mends a message that crashes the chain's code, at its third release. Each
// release clears its strikes, so the crash guard alone cannot end those crashes.
func (w *world) released(m broker.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := &w.natures[record.ID(m)]
	if n.releases++; n.releases >= 3 && (n.kills == inFilter || n.kills == inTransform || n.kills == inHook) {
		n.kills = nowhere
	}
}

// refusal returns the error of a broker that will not take m, or nil.
func (w *world) refusal(m broker.Message) error {
	size, notification := w.natureOf(m).size, m.Topic[0] == 'N'
	switch {
	case notification && (size == notificationTooLarge || size == firstNotificationTooLarge && m.Topic == "N2"),
		!notification && (size == copyTooLarge || size == noRoomForHeaders && m.Headers.Get(broker.HeaderMovedTo) != ""):
		return fmt.Errorf("%w: %w", errOneMessage, broker.ErrTooLarge)
	case !notification && size == copyInvalid:
		return errInvalid
	}
	return nil
}
