package mqttconn

import "syscall"

// quickAck has TCP acknowledge what has come without its usual delay. A broker that
// leaves Nagle's algorithm on, as Mosquitto does, holds its next packets until
// then, which would add 40 ms to every round of writes.
func quickAck(socket syscall.RawConn) {
	_ = socket.Control(func(fd uintptr) { // a failure costs only that time
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1)
	})
}
