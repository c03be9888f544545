package consumer

import (
	"fmt"
	"slices"
	"sync"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/lanes"
)

// strays are the calls that have outlasted their generation. If the partition
// comes back, each blocks its lane until it returns.
type strays struct {
	mu    sync.Mutex
	calls []*stray
}

type stray struct {
	owner   *partition // that started it
	entry   *entry     // that its worker took: the first, of a batch
	at      broker.Position
	same    sameness
	lane    lanes.Lane
	waiting []func()
}

// sameness is equal for two deliveries of one message.
type sameness struct {
	at     broker.Position
	digest uint64
}

func samenessOf(m *broker.Message) sameness {
	if m.Partition == broker.NoPartition { // each session numbers its deliveries anew
		return sameness{broker.Position{Topic: m.Topic}, m.Checksum()}
	}
	return sameness{at: m.Position()}
}

func (s *strays) add(p *partition, e, taken *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, &stray{owner: p, entry: taken, at: e.Value.msg.Position(), same: samenessOf(&e.Value.msg), lane: e.Lane})
}

// end wakes what waits for the call that p started on e.
func (s *strays) end(p *partition, e *entry) {
	var waiting []func()
	s.mu.Lock()
	s.calls = slices.DeleteFunc(s.calls, func(call *stray) bool {
		if call.owner != p || call.entry != e {
			return false
		}
		waiting = append(waiting, call.waiting...)
		return true
	})
	s.mu.Unlock()
	for _, wake := range waiting {
		wake()
	}
}

// block reports whether e has to wait for a stray. If so, wake is called when
// that one returns.
func (s *strays) block(p *partition, e *entry, wake func()) bool {
	same := samenessOf(&e.Value.msg)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls {
		sameLane := call.owner.claim.Topic == p.claim.Topic && call.owner.claim.Partition == p.claim.Partition && call.lane == e.Lane && e.Lane.Kind != lanes.Alone
		if sameLane || call.same == same {
			call.waiting = append(call.waiting, wake)
			return true
		}
	}
	return false
}

func (s *strays) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	workers := make(map[*entry]bool)
	for _, call := range s.calls {
		workers[call.entry] = true
	}
	return len(workers)
}

func (s *strays) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.calls) > 0
}

func (s *strays) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.calls) == 0 {
		return nil
	}
	return fmt.Errorf("%w, at %v; handlers must heed their context", ErrStuck, s.calls[0].at)
}
