package moveheader

import (
	"bytes"
	"slices"
	"strings"

	"github.com/mulligan/mulligan/broker"
)

// Parts is a set of the parts of a message.
type Parts uint8

const (
	keyPart Parts = 1 << iota
	valuePart
	headersPart
)

var partNames = [...]string{"key", "value", "headers"}

// Changes returns the parts of source that a handler would not find in copied.
// A header that was only added is no change.
func Changes(source, copied *broker.Message) (changed Parts) {
	if !sameBytes(source.Key, copied.Key) {
		changed |= keyPart
	}
	if !sameBytes(source.Value, copied.Value) {
		changed |= valuePart
	}
	kept := make(map[string][][]byte, len(copied.Headers))
	for _, h := range copied.Headers {
		kept[h.Key] = append(kept[h.Key], h.Value)
	}
	for _, h := range source.Headers {
		if Ours(h.Key) {
			continue
		}
		values := kept[h.Key]
		if len(values) == 0 || !sameBytes(values[0], h.Value) {
			return changed | headersPart
		}
		kept[h.Key] = values[1:]
	}
	return changed
}

func sameBytes(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// String returns the value of the header x-transformed.
func (p Parts) String() string {
	var names []string
	for i, name := range partNames {
		if p&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}

func parseParts(list string) (p Parts) {
	for name := range strings.SplitSeq(list, ",") {
		if i := slices.Index(partNames[:], name); i >= 0 {
			p |= 1 << i
		}
	}
	return p
}
