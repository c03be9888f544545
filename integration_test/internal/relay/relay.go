// Package relay stands between a client and a server on loopback, so that a test
// can break the link.
package relay

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// State is what the link lets through.
type State int32

// The states.
const (
	Up        State = iota
	Down            // every connection closes, and new ones at once
	Silent          // nothing gets through, and no connection closes
	NoReplies       // the server hears the client, which does not hear the server
)

// Relay is safe for concurrent use.
type Relay struct {
	front   net.Listener
	state   atomic.Int32
	dials   atomic.Int64
	running sync.WaitGroup

	mu    sync.Mutex
	conns map[net.Conn]bool
}

// Start relays to server until the test ends.
func Start(t testing.TB, server string) *Relay {
	t.Helper()
	return start(t, func() (net.Conn, error) { return net.Dial("tcp", server) })
}

func start(t testing.TB, dial func() (net.Conn, error)) *Relay {
	t.Helper()
	front, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &Relay{front: front, conns: make(map[net.Conn]bool)}
	r.running.Go(func() {
		for client, err := front.Accept(); err == nil; client, err = front.Accept() {
			r.dials.Add(1)
			r.running.Go(func() { r.serve(client, dial) })
		}
	})
	t.Cleanup(func() {
		front.Close()
		r.Set(Down)
		r.running.Wait()
	})
	return r
}

// Addr returns the host:port for the client.
func (r *Relay) Addr() string { return r.front.Addr().String() }

// Dials returns how many connections the client has made.
func (r *Relay) Dials() int { return int(r.dials.Load()) }

// Set changes the state. Connections that may have lost bytes are closed.
func (r *Relay) Set(s State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s == Down || State(r.state.Load()) != Up {
		for conn := range r.conns {
			conn.Close()
		}
		clear(r.conns)
	}
	r.state.Store(int32(s))
}

// Cut closes every connection, and lets new ones through.
func (r *Relay) Cut() {
	r.Set(Down)
	r.Set(Up)
}

func (r *Relay) track(conn net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns[conn] = true
	return State(r.state.Load()) != Down
}

func (r *Relay) serve(client net.Conn, dial func() (net.Conn, error)) {
	defer client.Close()
	if !r.track(client) {
		return
	}
	server, err := dial()
	if err != nil {
		return
	}
	defer server.Close()
	if r.track(server) {
		r.running.Go(func() { r.copy(client, server, NoReplies) })
		r.copy(server, client, Silent)
	}
}

// copy drops what it reads while the link is silent or in the state lossy.
func (r *Relay) copy(to, from net.Conn, lossy State) {
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		state := State(r.state.Load())
		if n > 0 && state != Silent && state != lossy {
			_, err = to.Write(buf[:n])
		}
		if err != nil {
			if state != Silent {
				to.Close()
			}
			return
		}
	}
}
