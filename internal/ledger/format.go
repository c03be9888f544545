package ledger

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"strings"
)

const (
	prefix = "mulligan/1:"

	// MinBytes is room for the guard's notes and a mark, whatever they hold.
	MinBytes = 256

	crcSize = 4

	// guardRoom is kept for the guard's notes, so that a new suspect does not push an
	// item out. That would undo finished work at the very moment of a crash.
	guardRoom = 3 + 5*maxSuspects
)

var text = base64.RawURLEncoding

// Encode returns the metadata for p in at most limit bytes, which must be
// MinBytes or more. What does not fit lowers the mark. With nothing to tell it
// returns "".
func Encode(p Progress, limit int) string {
	metadata, _ := encode(p, limit)
	return metadata
}

// Overflows reports whether limit is too small for what p tells of the messages
// that have been read.
func Overflows(p Progress, limit int) bool {
	_, overflows := encode(p, limit)
	return overflows
}

func encode(p Progress, limit int) (metadata string, overflows bool) {
	b := binary.AppendUvarint(nil, uint64(p.Offset))
	head := len(b)
	if b = appendGuard(b, p.Offset, p.Guard); p.Guard.Open {
		head += guardRoom
	}

	room := text.DecodedLen(limit-len(prefix)) - max(head, len(b)) - binary.MaxVarintLen64 - crcSize
	items, mark := p.items(room / 2)
	items, mark = withRefused(items, mark, p.Refused)
	var list []byte
	last := p.Offset
	for i, it := range items {
		if it.from >= mark {
			break
		}
		longer := appendItem(list, it, last)
		if len(longer) > room {
			// Those that share its offset go too: none may start at the mark.
			mark, list, last = it.from, nil, p.Offset
			overflows = it.from < p.Position
			for _, it := range items[:i] {
				if it.from < mark {
					list, last = appendItem(list, it, last), it.from
				}
			}
			break
		}
		list, last = longer, it.from
	}
	if mark == p.Offset && p.Guard.isZero() {
		return "", overflows
	}
	b = append(binary.AppendUvarint(b, uint64(mark-p.Offset)), list...)
	return prefix + text.EncodeToString(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))), overflows
}

func appendGuard(b []byte, offset int64, g Guard) []byte {
	state := uint64(g.Crashes) << 1
	if g.Open {
		state |= 1
	}
	suspects := slices.DeleteFunc(slices.Clone(g.Suspects), func(s Suspect) bool { return s.Offset < offset })
	b = binary.AppendUvarint(binary.AppendUvarint(b, state), uint64(len(suspects)))
	for _, s := range suspects {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(s.Offset-offset)), uint64(s.Strikes))
	}
	return b
}

func appendItem(b []byte, it item, last int64) []byte {
	head := uint64(it.from-last) << 1
	if it.keyed {
		return binary.BigEndian.AppendUint32(binary.AppendUvarint(b, head|1), it.key)
	}
	return binary.AppendUvarint(binary.AppendUvarint(b, head), uint64(it.to-it.from))
}

// Parse reads the metadata of a commit at offset. Metadata that is foreign,
// damaged or written for another offset tells nothing: nil, and a zero guard.
func Parse(metadata string, offset int64) (*Ledger, Guard) {
	encoded, ours := strings.CutPrefix(metadata, prefix)
	b, err := text.DecodeString(encoded)
	end := len(b) - crcSize
	if !ours || err != nil || end < 0 || crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return nil, Guard{}
	}
	r := &reader{rest: b[:end]}
	if offset < 0 || r.number(math.MaxInt64) != offset {
		return nil, Guard{}
	}
	guard := r.guard(offset)
	l := r.ledger(offset)
	if r.bad {
		return nil, Guard{}
	}
	return l, guard
}

// reader reads zeros after its first error.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) number(most int64) int64 {
	n, size := binary.Uvarint(r.rest)
	if r.bad = r.bad || size <= 0 || n > uint64(most); r.bad {
		return 0
	}
	r.rest = r.rest[size:]
	return int64(n)
}

func (r *reader) guard(offset int64) Guard {
	state := r.number(2*maxCrashes + 1)
	g := Guard{Open: state&1 != 0, Crashes: int(state >> 1)}
	for range r.number(maxSuspects) {
		g.Suspects = append(g.Suspects, Suspect{offset + r.number(math.MaxInt64-offset), int(r.number(maxCrashes))})
	}
	return g
}

func (r *reader) ledger(offset int64) *Ledger {
	l := &Ledger{Mark: offset + r.number(math.MaxInt64-offset), Refused: make(Refused), keys: make(map[uint32]int64)}
	for from, covered := offset, offset; len(r.rest) > 0 && !r.bad; {
		head := r.number(math.MaxInt64)
		if r.bad = r.bad || head>>1 >= l.Mark-from; r.bad {
			break
		}
		from += head >> 1
		switch {
		case head&1 == 0:
			r.bad = from < covered
			if covered = from + r.number(math.MaxInt64-from); covered == from {
				_, second := l.Refused[from]
				l.Refused[from] = second
			} else {
				l.ranges = append(l.ranges, span{from, covered})
			}
		case len(r.rest) < 4:
			r.bad = true
		default:
			key := binary.BigEndian.Uint32(r.rest)
			_, r.bad = l.keys[key]
			l.keys[key], r.rest = from, r.rest[4:]
		}
	}
	return l
}
