package amqp

import (
	"encoding/binary"
	"iter"
)

// entry is a key and a field of a table, as they are on the wire.
type entry []byte

func (e entry) key() []byte   { return e[1 : 1+int(e[0])] }
func (e entry) value() []byte { return e[1+int(e[0]):] }

// entries yields those of an encoded table, up to one that it cannot measure.
func entries(table []byte) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for rest := table; len(rest) > 0; {
			at := min(1+int(rest[0]), len(rest))
			size := fieldSize(rest[at:])
			if size == 0 || !yield(rest[:at+size]) {
				return
			}
			rest = rest[at+size:]
		}
	}
}

// sized returns the bytes that follow a length.
func sized(b []byte) ([]byte, bool) {
	if len(b) < 4 || int64(binary.BigEndian.Uint32(b)) > int64(len(b)-4) {
		return nil, false
	}
	return b[4 : 4+int(binary.BigEndian.Uint32(b))], true
}

// fieldSize returns the length of the field that b starts with, or 0 if that is cut
// short or of a type that the client lacks.
func fieldSize(b []byte) (size int) {
	if len(b) == 0 {
		return 0
	}
	switch b[0] {
	case 'V':
		size = 1
	case 't', 'b', 'B':
		size = 2
	case 's', 'u':
		size = 3
	case 'I', 'i', 'f':
		size = 5
	case 'D':
		size = 6
	case 'l', 'L', 'd', 'T':
		size = 9
	case 'S', 'x', 'A', 'F':
		if content, ok := sized(b[1:]); ok {
			size = 5 + len(content)
		}
	}
	if size > len(b) {
		return 0
	}
	return size
}

// readable reports false for a table or an array that is nested deeper than levels,
// or is or holds one of more than so many elements, or holds an unknown type. It
// gives a 64-bit integer the one of its two type letters that the client knows.
func readable(field []byte, levels, elements int) bool {
	kind := field[0]
	if kind == 'L' {
		field[0] = 'l'
	}
	if kind != 'A' && kind != 'F' {
		return true
	}
	for rest, count := field[5:], 0; len(rest) > 0; count++ {
		if kind == 'F' {
			rest = rest[min(1+int(rest[0]), len(rest)):]
		}
		size := fieldSize(rest)
		if size == 0 || levels == 0 || count == elements || !readable(rest[:size], levels-1, elements) {
			return false
		}
		rest = rest[size:]
	}
	return levels > 0
}
