package consumer

import (
	"sync"
	"sync/atomic"

	"github.com/mulligan/mulligan/consumer/internal/wake"
)

// feeder serves the partitions that wait for room, first come, first served.
type feeder struct {
	g    *generation
	wake wake.Signal

	count   atomic.Int32 // of starved, for the paths that only look
	mu      sync.Mutex
	starved []*partition
}

func newFeeder(g *generation) *feeder { return &feeder{g: g, wake: wake.New()} }

func (f *feeder) vacant() bool { return f.count.Load() == 0 }

func (f *feeder) enlist(p *partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.starved = append(f.starved, p)
	f.count.Add(1)
	f.wake.Send()
}

// freed is called when memory has been given back, or could be taken back.
func (f *feeder) freed() {
	if !f.vacant() {
		f.wake.Send()
	}
}

// feed runs on the generation's goroutine.
func (f *feeder) feed() {
	for evicted := false; !f.vacant(); {
		f.mu.Lock()
		p := f.starved[0]
		f.mu.Unlock()

		p.mu.Lock()
		served := p.ask(true)
		if served {
			p.starved = false
			f.mu.Lock()
			f.starved = f.starved[1:]
			f.count.Add(-1)
			f.mu.Unlock()
		}
		p.unlock()

		if !served {
			if evicted {
				return
			}
			f.evict()
			evicted = true
		}
	}
}

// evict takes from blocked partitions what they have beyond their half.
func (f *feeder) evict() {
	blocked := 0
	f.g.each(func(p *partition) {
		if p.evictable() {
			blocked += p.buffered
		}
	})
	excess := f.g.budget.Excess(blocked)
	if excess <= 0 {
		return
	}
	f.g.each(func(p *partition) {
		if excess > 0 && p.evictable() {
			excess -= p.buffered
			p.dropUnread()
			p.compact()
		}
	})
}
