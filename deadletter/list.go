package deadletter

import (
	"context"
	"fmt"
	"slices"
)

// listBytes is how much of a list's letters is read, and kept, at a time.
const listBytes = 16 << 20

// Listing counts the letters that a list is the newest of.
type Listing struct {
	Total   int           // that the filter chooses
	LeftOut map[State]int // for their state alone
}

// List calls each with the letters that f chooses, newest first, up to limit, and
// returns the first error. Progress is told before the first call.
func (t *Topic) List(ctx context.Context, f Filter, limit int, progress Progress, each func(*Letter) error) (*Listing, error) {
	if limit < 1 {
		return nil, fmt.Errorf("the limit is %d, and must be at least 1", limit)
	}
	list, newest := new(Listing), picker{limit: limit, order: newerFirst}
	var err error
	if list.LeftOut, err = t.tally(ctx, f, progress, func(l *Letter) {
		list.Total++
		p := pickOf(l)
		p.tag = int32(min(l.weight(), listBytes))
		newest.add(p)
	}); err != nil {
		return nil, err
	}
	picks := newest.picked()
	slices.SortFunc(picks, newerFirst)
	for len(picks) > 0 {
		n := 0
		for room := int32(listBytes); n < len(picks) && picks[n].tag <= room; n++ {
			room -= picks[n].tag
		}
		if err := t.listPicks(ctx, f, picks[:n], each); err != nil {
			return nil, err
		}
		picks = picks[n:]
	}
	return list, nil
}

func (t *Topic) listPicks(ctx context.Context, f Filter, picks []pick, each func(*Letter) error) error {
	letters := make([]*Letter, 0, len(picks))
	f.At = spansOf(picks)
	if err := t.Scan(ctx, f, nil, func(l *Letter) error {
		letters = append(letters, new(l.Clone()))
		return nil
	}); err != nil {
		return err
	}
	slices.SortFunc(letters, func(a, b *Letter) int { return newerFirst(pickOf(a), pickOf(b)) })
	for _, l := range letters {
		if err := each(l); err != nil {
			return err
		}
	}
	return nil
}

func newerFirst(a, b pick) int { return olderFirst(b, a) }
