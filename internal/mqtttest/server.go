// Package mqtttest runs an MQTT broker inside a test.
package mqtttest

import (
	"log/slog"
	"math"
	"net"
	"sync"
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
	for _, hook := range append(hooks, new(auth.AllowHook), &inOrder{stamp: time.Now().Unix() | math.MaxUint16, sent: make(map[sending]bool)}) {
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
}

type sending struct {
	client string
	stamp  int64
}

func (*inOrder) Provides(b byte) bool { return b == mochi.OnPublish || b == mochi.OnPacketEncode }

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
	if this := (sending{c.ID, p.Created}); p.FixedHeader.Type == packets.Publish {
		p.FixedHeader.Dup, h.sent[this] = h.sent[this], true
	}
	return p
}
