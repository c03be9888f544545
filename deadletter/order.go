package deadletter

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/mulligan/mulligan/broker"
)

// planned is all that a plan keeps of a letter.
type planned struct {
	offset    int64
	partition int32
	route     uint16 // in the plan's routes
	units     uint16 // its weight, in weightUnits
}

const weightUnit = 256

func plannedOf(l *Letter) planned {
	return planned{offset: l.Message.Offset, partition: int32(l.Message.Partition), units: uint16(min(l.weight()/weightUnit+1, math.MaxUint16))}
}

func placesOf(letters []planned) []broker.Span {
	set := make(spanSet)
	for _, l := range letters {
		set.add(l.partition, l.offset)
	}
	return set.sorted()
}

// rank is a letter's place in the order of a plan. Letters of one sequence are
// ordered by their offset in it, whatever their times. Sequences are merged by time.
type rank struct {
	sequence      sequenceID
	offset, milli int64
}

// sequenceID is a partition of an origin or of the dead-letter topic, or byTime.
type sequenceID struct {
	topic     uint64 // a hash; 0 for the dead-letter topic
	partition int
}

// byTime is for letters that have no order but that of their times.
var byTime = sequenceID{partition: broker.NoPartition}

// arrivalRank orders letters as they lie in the dead-letter topic.
func arrivalRank(l *Letter) rank {
	return rank{sequenceID{partition: l.Message.Partition}, l.Message.Offset, l.Failed.UnixMilli()}
}

// originRank orders letters as they lay in their origin, as far as their headers tell.
func originRank(l *Letter) rank {
	switch {
	case l.borrowed:
	case l.first.Partition != broker.NoPartition:
		return rank{sequenceID{xxhash.Sum64String(l.first.Topic), l.first.Partition}, l.first.Offset, firstKnown(l.OriginTime, l.Failed)}
	case !l.FirstFailed.IsZero():
		// A queue keeps no offsets, but its messages first fail in its order. Within a
		// millisecond, the number of the delivery tells.
		return rank{byTime, l.first.Offset, l.FirstFailed.UnixMilli()}
	}
	return arrivalRank(l)
}

func firstKnown(t, otherwise time.Time) int64 {
	if t.IsZero() {
		return otherwise.UnixMilli()
	}
	return t.UnixMilli()
}

// sorter puts a plan's letters in order.
type sorter struct {
	count     int
	sequences map[sequenceID]*sequence
}

type sequence []ranked

type ranked struct {
	planned
	inSequence, milli int64
}

func compareOffsets(a, b ranked) int {
	return cmp.Or(cmp.Compare(a.inSequence, b.inSequence), cmp.Compare(a.offset, b.offset), cmp.Compare(a.partition, b.partition))
}

func compareTimes(a, b ranked) int {
	if a.milli != b.milli {
		return cmp.Compare(a.milli, b.milli)
	}
	return compareOffsets(a, b)
}

func (s *sorter) add(l planned, r rank) {
	letters := s.sequences[r.sequence]
	if letters == nil {
		letters = new(sequence)
		s.sequences[r.sequence] = letters
	}
	s.count, *letters = s.count+1, append(*letters, ranked{l, r.offset, r.milli})
}

// first returns the first letters, up to limit, or all of them if that is 0. They
// are the start of each sequence, so that the rest can follow in a later run.
func (s *sorter) first(limit int) []planned {
	heads := make(sequenceHeap, 0, len(s.sequences))
	for id, letters := range s.sequences {
		if id == byTime {
			slices.SortFunc(*letters, compareTimes)
		} else {
			slices.SortFunc(*letters, compareOffsets)
		}
		heads = append(heads, *letters)
	}
	heap.Init(&heads)
	letters := make([]planned, min(cmp.Or(limit, s.count), s.count))
	for i := range letters {
		if letters[i], heads[0] = heads[0][0].planned, heads[0][1:]; len(heads[0]) == 0 {
			heap.Pop(&heads)
		} else {
			heap.Fix(&heads, 0)
		}
	}
	return letters
}

// inOrder reports whether a plain read of the topic yields each sequence in its
// order. It must be called after first, which sorts them.
func (s *sorter) inOrder() bool {
	for _, letters := range s.sequences {
		for i, next := range (*letters)[1:] {
			if last := (*letters)[i]; next.partition != last.partition || next.offset < last.offset {
				return false
			}
		}
	}
	return true
}

// sequenceHeap has the sequence with the oldest first letter on top.
type sequenceHeap []sequence

func (h *sequenceHeap) Len() int           { return len(*h) }
func (h *sequenceHeap) Less(i, j int) bool { return compareTimes((*h)[i][0], (*h)[j][0]) < 0 }
func (h *sequenceHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *sequenceHeap) Push(s any)         { *h = append(*h, s.(sequence)) }

func (h *sequenceHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// keyID is a hash of a key and of the topic that its copies go to.
type keyID uint64

func keyOf(topic string, key []byte) keyID {
	return keyID(xxhash.Sum64(key) ^ xxhash.Sum64String(topic))
}

// keyHomes finds the keys that came from several partitions. Such a key's copies
// must all go to one, or they would lose their order. That is the partition of its
// first letter in any state, so that a run which resumes chooses the same.
type keyHomes struct {
	first, several map[keyID]int32
}

func (h *keyHomes) add(l *Letter) {
	if l.Message.Key == nil || l.borrowed {
		return
	}
	key, partition := keyOf(l.Origin.Topic, l.Message.Key), int32(l.Origin.Partition)
	if home, known := h.first[key]; !known {
		h.first[key] = partition
	} else if home != partition {
		h.several[key] = home
	}
}
