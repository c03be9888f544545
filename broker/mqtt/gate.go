package mqtt

import "sync"

// gate holds up one reader while what it has let in is over a limit. The broker's
// window does not do that: it counts no bytes, and no messages with QoS 0.
type gate struct {
	changed func(shut bool) // is called with mu held

	mu      sync.Mutex
	room    int
	closing chan struct{} // closed while there is no room
	opening chan struct{} // closed once there is room again
}

func newGate(limit int, changed func(shut bool)) *gate {
	return &gate{changed: changed, room: limit, closing: make(chan struct{})}
}

// enter counts size, and then waits for room or for either end.
func (g *gate) enter(size int, end, otherEnd <-chan struct{}) {
	g.mu.Lock()
	if g.room -= size; g.room < 0 && g.opening == nil {
		g.opening = make(chan struct{})
		close(g.closing)
		g.changed(true)
	}
	opening := g.opening
	g.mu.Unlock()
	if opening != nil {
		select {
		case <-opening:
		case <-end:
		case <-otherEnd:
		}
	}
}

func (g *gate) leave(size int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.room += size; g.room >= 0 && g.opening != nil {
		close(g.opening)
		g.opening, g.closing = nil, make(chan struct{})
		g.changed(false)
	}
}

// shut returns a channel that closes when the reader is held up.
func (g *gate) shut() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.closing
}
