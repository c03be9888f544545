package relay

import (
	"net"
	"testing"
	"time"
)

// StartDelayed is Start on a link that takes delay each way. A new connection takes a
// round trip more, as TCP's handshake does.
func StartDelayed(t testing.TB, server string, delay time.Duration) *Relay {
	t.Helper()
	return start(t, func() (net.Conn, error) {
		time.Sleep(2 * delay)
		conn, err := net.Dial("tcp", server)
		if err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		go copyDelayed(far, conn, delay)
		go copyDelayed(conn, far, delay)
		return near, nil
	})
}

// copyDelayed closes to once from has ended.
func copyDelayed(to, from net.Conn, delay time.Duration) {
	type part struct {
		bytes []byte
		due   time.Time
	}
	parts := make(chan part, 1024)
	go func() {
		defer close(parts)
		for {
			buf := make([]byte, 32<<10)
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			parts <- part{buf[:n], time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	for p := range parts {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.bytes) // the other direction notices the end
	}
}
