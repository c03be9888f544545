package console

import (
	"slices"
	"sync"

	"github.com/mulligan/mulligan/deadletter/console/internal/index"
)

const (
	maxSearches = 4 // that are remembered
	scansAtOnce = 2 // for searches, and as many for previews
)

// searches keeps an index of what each recent search found, so that paging through
// one reads the topic once.
type searches struct {
	turns chan struct{}

	mu     sync.Mutex
	recent []found // the last used is last
	closed bool
}

type found struct {
	search
	*index.Index
}

// indexFor returns the index that holds the letters that s finds.
func (c *Console) indexFor(s search) (*index.Index, error) {
	if s == (search{}) {
		return c.all, nil
	}
	ss := &c.searches
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.closed {
		return nil, errClosed
	}
	f := found{search: s}
	if i := slices.IndexFunc(ss.recent, func(f found) bool { return f.search == s }); i >= 0 {
		f = ss.recent[i]
		ss.recent = slices.Delete(ss.recent, i, i+1)
	} else {
		f.Index = index.New(index.Config{Topic: c.cfg.Topic, Show: c.masked, Keep: s.filter().Match, Name: nameOf, Turns: ss.turns})
	}
	if ss.recent = append(ss.recent, f); len(ss.recent) > maxSearches {
		ss.recent[0].Close()
		ss.recent = slices.Delete(ss.recent, 0, 1)
	}
	return f.Index, nil
}

// expire has the next page show what an action has just done.
func (c *Console) expire() {
	c.all.Expire()
	c.searches.mu.Lock()
	defer c.searches.mu.Unlock()
	for _, f := range c.searches.recent {
		f.Expire()
	}
}

func (ss *searches) close() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, f := range ss.recent {
		f.Close()
	}
	ss.recent, ss.closed = nil, true
}
