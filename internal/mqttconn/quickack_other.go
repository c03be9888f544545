//go:build !linux

package mqttconn

import "syscall"

func quickAck(syscall.RawConn) {}
