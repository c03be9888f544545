package index

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

const (
	// answerLimit is how long the broker gets to tell a topic's ends.
	answerLimit = 5 * time.Second

	// recheck is how often a topic whose ends stand still is checked for being
	// the same topic.
	recheck = 15 * time.Second

	// much is how many new offsets are worth a progress bar.
	much = 20_000
)

var errAbandoned = errors.New("nobody is looking")

// read is a round. It alone changes x.held, so it may read that without the lock.
func (x *Index) read() error {
	ctx, cancel := context.WithTimeout(x.ctx, answerLimit)
	spans, err := x.cfg.Topic.Spans(ctx)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("the broker gave no answer in %v: %w", answerLimit, err)
	}
	if cancel(); err != nil {
		return err
	}
	journal, err := x.cfg.Topic.Journal(x.ctx)
	if err != nil {
		return err
	}
	same, err := x.sameTopic(spans)
	if err != nil {
		return err
	}

	x.mu.Lock()
	if !same {
		x.reset()
	}
	if x.held.trim(spans) || journal != x.journal || x.status.Err != nil {
		x.journal, x.status.Err, x.status.Version = journal, nil, versions.Add(1)
	}
	unread, whole, left := x.held.unread()
	x.status.Done, x.status.Total = whole-left, whole
	x.status.Reading = x.status.Reading || left > much
	x.mu.Unlock()
	if left == 0 {
		return nil
	}
	return x.scan(unread, whole-left)
}

// sameTopic reports whether the rows are of the topic that has these spans. One
// that was made anew may have grown past the old ends, so it looks at a letter.
func (x *Index) sameTopic(spans []broker.Span) (bool, error) {
	t := &x.held
	if slices.Equal(spans, t.spans) && time.Since(t.checked) < recheck {
		return true, nil
	}
	for p, old := range t.spans {
		if p >= len(spans) || spans[p].Start < old.Start || spans[p].End < old.End {
			return false, nil
		}
	}
	for p, read := range t.partitions {
		if !read.any || read.last.Offset < spans[p].Start {
			continue
		}
		l, err := x.cfg.Topic.Get(x.ctx, p, read.last.Offset)
		if err != nil && !errors.Is(err, deadletter.ErrNotFound) {
			return false, err
		}
		if err != nil || read.last != rowOf(l) {
			return false, nil
		}
		break
	}
	t.checked = time.Now()
	return true, nil
}

func (x *Index) scan(unread []broker.Span, before int64) error {
	if x.cfg.Turns != nil {
		select {
		case x.cfg.Turns <- struct{}{}:
			defer func() { <-x.cfg.Turns }()
		case <-x.ctx.Done():
			return x.ctx.Err()
		}
	}
	ctx, stop := context.WithCancelCause(x.ctx)
	defer stop(nil)
	err := x.cfg.Topic.Scan(ctx, deadletter.Filter{At: unread}, func(done, _ int64) {
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.status.Done, x.status.Version = before+done, versions.Add(1); time.Since(x.looked) > abandon {
			stop(errAbandoned)
		}
	}, x.add)
	if err == nil {
		// A span may end in offsets that hold no letter, such as a transaction's marker.
		for _, s := range unread {
			x.held.partitions[s.Partition].next = s.End
		}
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// add calls the user's code outside the lock.
func (x *Index) add(l *deadletter.Letter) error {
	x.held.partitions[l.Message.Partition] = progress{next: l.Message.Offset + 1, last: rowOf(l), any: true}
	if l = x.cfg.Show(l); x.cfg.Keep != nil && !x.cfg.Keep(l) {
		return nil
	}
	name := x.held.names[l.Cause]
	if name == nil {
		name = &counted{Name: x.cfg.Name(l)}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.held.add(rowOf(l), l, name)
	return nil
}

func (x *Index) end(err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if errors.Is(err, broker.ErrNoTopic) {
		x.reset()
	}
	if x.ctx.Err() == nil && !errors.Is(err, errAbandoned) && (err != nil || x.status.Reading) {
		x.status.Reading, x.status.Err, x.status.Version = err != nil && x.status.Reading, err, versions.Add(1)
	}
	close(x.round)
	x.round = nil
}
