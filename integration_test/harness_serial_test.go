package integration_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/consumer"
)

var everyOrder = map[string]consumer.Order{"ByPartition": consumer.ByPartition, "ByKey": consumer.ByKey, "Unordered": consumer.Unordered}

// inEveryOrder runs test in three scenes, side by side.
func inEveryOrder(t *testing.T, test func(*testing.T, *scene, consumer.Order)) {
	t.Helper()
	t.Parallel()
	for name, order := range everyOrder {
		t.Run(name, func(t *testing.T) { test(t, newScene(t), order) })
	}
}

// serials returns records whose values are the numbers from up to to-1, in seven
// digits. Number n has the key n%keys, which decides its partition.
func serials(from, to, keys, partitions int) []*kgo.Record {
	var records []*kgo.Record
	for n := from; n < to; n++ {
		records = append(records, &kgo.Record{Partition: int32(n % keys % partitions), Key: fmt.Append(nil, n%keys), Value: []byte(serial(n))})
	}
	return records
}

func serial(n int) string { return fmt.Sprintf("%07d", n) }

func numberOf(value []byte) int {
	n, _ := strconv.Atoi(string(value[:7]))
	return n
}

// readNumbers returns the numbers of a topic's serials.
func (s *scene) readNumbers(topic string) []int {
	s.t.Helper()
	return each(s.read(topic), func(r *kgo.Record) int { return numberOf(r.Value) })
}

// tally notes the numbers that handlers have finished. Members may share one.
type tally struct {
	mu  sync.Mutex
	all []int
}

func (y *tally) add(value []byte) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.all = append(y.all, numberOf(value))
}

func (y *tally) count() int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return len(y.all)
}

func (y *tally) numbers() []int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return slices.Clone(y.all)
}

// awaitCount waits until count reaches want. Each rise renews its patience, so a
// long run does not depend on the machine's speed.
func awaitCount(t *testing.T, want int, count func() int) {
	t.Helper()
	for last := count(); last < want; {
		before := last
		await(t, func() error {
			last = count()
			return unless(last > before, "the count stays at %d, want %d", last, want)
		})
	}
}

// audit returns the numbers below total that are in none of the lists, and those
// that occur again.
func audit(total int, lists ...[]int) (absent, repeated []int) {
	seen := make([]bool, total)
	for _, n := range slices.Concat(lists...) {
		if seen[n] {
			repeated = append(repeated, n)
		}
		seen[n] = true
	}
	for n, ok := range seen {
		if !ok {
			absent = append(absent, n)
		}
	}
	return absent, repeated
}

// assertOnceEach checks that the lists hold each number below total once.
func assertOnceEach(t *testing.T, total int, lists ...[]int) {
	t.Helper()
	if absent, repeated := audit(total, lists...); len(absent)+len(repeated) > 0 {
		t.Errorf("%d are absent, from %v; %d are repeated, from %v",
			len(absent), absent[:min(5, len(absent))], len(repeated), repeated[:min(5, len(repeated))])
	}
}

// assertKeysInOrder checks that the numbers of each key rise.
func assertKeysInOrder(t *testing.T, keys int, handled []int) {
	t.Helper()
	next := make([]int, keys)
	for _, n := range handled {
		if n < next[n%keys] {
			t.Errorf("key %d: %d came after %d", n%keys, n, next[n%keys]-1)
			return
		}
		next[n%keys] = n + 1
	}
}

// visit has a second member join the group and leave it, with during in between.
func (s *scene) visit(config consumer.Config, during func()) {
	s.t.Helper()
	visitor := s.startWith(config)
	s.awaitMembers(2)
	during()
	visitor.stop()
	s.awaitMembers(1)
}
