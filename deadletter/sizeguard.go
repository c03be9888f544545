package deadletter

import (
	"context"
	"sync"

	"github.com/mulligan/mulligan/broker"
)

// sizeGuard keeps a key's later copies from passing one that is refused as too
// large. Copies are sent without waiting for each other, so a refusal would come too
// late. A key's next copy therefore waits for any that is not known to fit.
type sizeGuard struct {
	limits map[string]int // by topic; 0 if the broker does not tell

	mu       sync.Mutex
	accepted map[string]size  // the largest that each topic with no known limit has taken
	probes   map[keyID]*probe // that are under way, or were refused
}

// sizeLimiter is a broker that tells a topic's limit. One that compresses must,
// because there a large copy may fit where a smaller one does not.
type sizeLimiter interface {
	MaxMessageBytes(ctx context.Context, topic string) (int, error)
}

// No broker adds more than this to a message, and to each of its headers.
const (
	messageOverhead = 128
	headerOverhead  = 64
)

// size has the parts of a message that a broker may limit separately.
type size struct{ whole, value, rest int }

// probe is a copy that is not known to fit.
type probe struct {
	guard *sizeGuard
	key   keyID
	topic string
	size  size

	ended  chan struct{}
	stored bool // set before ended is closed
}

func newSizeGuard(ctx context.Context, outlet broker.Broker, destinations []Destination) *sizeGuard {
	g := &sizeGuard{limits: make(map[string]int), accepted: make(map[string]size), probes: make(map[keyID]*probe)}
	if limiter, ok := outlet.(sizeLimiter); ok {
		for _, d := range destinations {
			if _, asked := g.limits[d.Topic]; !asked {
				g.limits[d.Topic], _ = limiter.MaxMessageBytes(ctx, d.Topic) // else it is learned from the copies
			}
		}
	}
	return g
}

// admit waits until out may be sent, and gives it a probe if it needs one. It
// returns false if an earlier copy of its key was refused.
func (g *sizeGuard) admit(ctx context.Context, out *outgoing) (bool, error) {
	key := out.key
	g.mu.Lock()
	earlier := g.probes[key]
	g.mu.Unlock()
	if earlier != nil {
		select {
		case <-earlier.ended:
		case <-ctx.Done():
		}
		if ctx.Err() != nil || !earlier.stored {
			return false, context.Cause(ctx)
		}
	}
	whole := out.Size()
	s, limit := size{whole, len(out.Value), whole - len(out.Value)}, g.limits[out.Topic]
	if whole+messageOverhead+headerOverhead*len(out.Headers) <= limit {
		return true, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.probes[key] != nil { // it was held back just now
		return false, nil
	}
	if largest := g.accepted[out.Topic]; s.widen(largest) != largest {
		out.probe = &probe{guard: g, key: key, topic: out.Topic, size: s, ended: make(chan struct{})}
		g.probes[key] = out.probe
	}
	return true, nil
}

// holdBack keeps a key's further copies from being sent. It is for a refusal that no
// size foretold, so copies that were already sent may have passed the refused one.
func (g *sizeGuard) holdBack(key keyID) {
	refused := &probe{ended: make(chan struct{})}
	close(refused.ended)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.probes[key] = refused
}

func (s size) widen(other size) size {
	return size{max(s.whole, other.whole), max(s.value, other.value), max(s.rest, other.rest)}
}

func (p *probe) end(stored, shortened bool) {
	g := p.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if p.stored = stored; stored && g.probes[p.key] == p {
		delete(g.probes, p.key)
	}
	if stored && !shortened && g.limits[p.topic] == 0 {
		g.accepted[p.topic] = g.accepted[p.topic].widen(p.size)
	}
	close(p.ended)
}
