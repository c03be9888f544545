// Package mqtttest runs an MQTT broker inside a test.
package mqtttest

import (
	"log/slog"
	"maps"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"
)

// Start serves on loopback until the test ends, and returns the host:port.
func Start(t testing.TB, hooks ...mochi.Hook) string {
	t.Helper()
	server := mochi.New(&mochi.Options{Logger: slog.New(slog.DiscardHandler)})
	server.Options.Capabilities.MaximumMessageExpiryInterval = 0 // by default it gives every message an expiry of a day
	for _, hook := range append(hooks, new(auth.AllowHook), new(oneAtATime), &inOrder{stamp: time.Now().Unix() | math.MaxUint16, sent: make(map[sending]bool), left: make(map[*mochi.Client]bool)}) {
		require.NoError(t, server.AddHook(hook, nil))
	}
	front, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, server.AddListener(listeners.NewNet("test", front)))
	require.NoError(t, server.Serve())
	t.Cleanup(func() { server.Close() })
	return front.Addr().String()
}

// inOrder makes the server resume a session as the protocol demands. By itself it
// sorts the backlog by the low 16 bits of the second in which each message came, and
// marks all as duplicates.
type inOrder struct {
	mochi.HookBase
	mu    sync.Mutex
	stamp int64
	sent  map[sending]bool
	left  map[*mochi.Client]bool
}

type sending struct {
	client string
	stamp  int64
}

func (*inOrder) Provides(b byte) bool {
	return b == mochi.OnPublish || b == mochi.OnPacketEncode || b == mochi.OnPacketRead || b == mochi.OnSelectSubscribers
}

// OnSelectSubscribers deals to a group's members in turn, not by chance.
func (*inOrder) OnSelectSubscribers(s *mochi.Subscribers, p packets.Packet) *mochi.Subscribers {
	for _, members := range s.Shared {
		if ids := slices.Sorted(maps.Keys(members)); len(ids) > 0 {
			id := ids[p.Created%int64(len(ids))]
			s.SharedSelected[id] = members[id]
		}
	}
	return s
}

func (h *inOrder) OnPacketRead(c *mochi.Client, p packets.Packet) (packets.Packet, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.left[c] = p.FixedHeader.Type == packets.Disconnect
	return p, nil
}

func (h *inOrder) OnPublish(_ *mochi.Client, p packets.Packet) (packets.Packet, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stamp++
	p.Created = h.stamp
	return p, nil
}

func (h *inOrder) OnPacketEncode(c *mochi.Client, p packets.Packet) packets.Packet {
	h.mu.Lock()
	defer h.mu.Unlock()
	if this := (sending{c.ID, p.Created}); p.FixedHeader.Type == packets.Publish && !h.left[c] {
		p.FixedHeader.Dup, h.sent[this] = h.sent[this], true
	}
	return p
}

// oneAtATime lets no packet overtake a message that is confirmed. By
// itself the server confirms a message before it stores it.
type oneAtATime struct {
	mochi.HookBase
	turn   sync.Mutex
	holder atomic.Pointer[mochi.Client]
}

func (*oneAtATime) Provides(b byte) bool {
	return b == mochi.OnPublish || b == mochi.OnPacketProcessed || b == mochi.OnPacketRead
}

func (h *oneAtATime) OnPublish(c *mochi.Client, p packets.Packet) (packets.Packet, error) {
	h.turn.Lock()
	h.holder.Store(c)
	return p, nil
}

func (h *oneAtATime) OnPacketProcessed(c *mochi.Client, _ packets.Packet, _ error) {
	if h.holder.CompareAndSwap(c, nil) {
		h.turn.Unlock()
	}
}

// OnPacketRead also keeps a subscriber's answer from meeting the write that it answers,
// which can deadlock the server.
func (h *oneAtATime) OnPacketRead(_ *mochi.Client, p packets.Packet) (packets.Packet, error) {
	h.turn.Lock()
	defer h.turn.Unlock()
	return p, nil
}
