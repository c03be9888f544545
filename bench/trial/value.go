package trial

import (
	"encoding/binary"
	"encoding/hex"
	"time"
)

// A value is {"n":"07","p":"…"}. n is its lot, from 00 to 99: the lots under
// Task.FailPercent are bad. In a live feed, p begins with the time of sending.
const (
	prefix = `{"n":"00","p":"`
	suffix = `"}`
	lotAt  = len(`{"n":"`)

	// Framing is the bytes of a value that are not padding.
	Framing = len(prefix) + len(suffix)
)

// Document is a decoded value.
type Document struct {
	Lot     string `json:"n"`
	Padding string `json:"p"`
}

// AppendValue appends a value to b.
func AppendValue(b []byte, lot int, padding []byte) []byte {
	at := len(b) + lotAt
	b = append(append(append(b, prefix...), padding...), suffix...)
	b[at], b[at+1] = '0'+byte(lot/10), '0'+byte(lot%10)
	return b
}

func lotOf(value []byte) int { return int(value[lotAt]-'0')*10 + int(value[lotAt+1]-'0') }

// StampValue writes the time of sending into value.
func StampValue(value []byte, t time.Time) {
	hex.Encode(value[len(prefix):], binary.BigEndian.AppendUint64(nil, uint64(t.UnixNano())))
}

func sentAt(value []byte) time.Time {
	var nanos [8]byte
	_, _ = hex.Decode(nanos[:], value[len(prefix):][:16]) // StampValue wrote it
	return time.Unix(0, int64(binary.BigEndian.Uint64(nanos[:])))
}
