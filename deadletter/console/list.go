package console

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console/internal/index"
)

const (
	maxPreviews = 2000

	// A page waits only briefly for the text of its lines. Its script asks again,
	// and can wait longer.
	briefWait = 700 * time.Millisecond
	longWait  = 5 * time.Second
)

// line is a letter in the list.
type line struct {
	deadletter.Letter // what its row knows
	*preview          // nil if it could not be read
}

// preview is the start of a letter's texts, masked.
type preview struct {
	Key, Reason, Value string
	Failures, Returns  int
}

// Known reports whether the line has its preview.
func (l line) Known() bool { return l.preview != nil }

// previews spares the broker the lines that were shown lately.
type previews struct {
	mu    sync.Mutex
	byRow map[index.Row]*preview
}

func (p *previews) get(row index.Row) *preview {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byRow[row]
}

func (p *previews) put(row index.Row, next *preview) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byRow == nil || len(p.byRow) == maxPreviews {
		p.byRow = make(map[index.Row]*preview)
	}
	p.byRow[row] = next
}

// linesOf reads the letters of one page, and reports whether the broker answered.
func (c *Console) linesOf(ctx context.Context, s *index.Snapshot, rows []index.Row, patient bool) (lines []line, whole bool) {
	var lacking deadletter.Filter
	lines = make([]line, len(rows))
	for i, row := range rows {
		s.Fill(&lines[i].Letter, row)
		if lines[i].preview = c.previews.get(row); lines[i].preview == nil {
			lacking.At = append(lacking.At, row.Span())
		}
	}
	if lacking.At == nil || s.Err != nil {
		return lines, lacking.At == nil
	}
	wait := briefWait
	if patient {
		wait = longWait
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := c.cfg.Topic.Scan(ctx, lacking, nil, func(l *deadletter.Letter) error {
		if i := slices.IndexFunc(rows, func(row index.Row) bool { return row.Is(l) }); i >= 0 {
			l = c.masked(l)
			lines[i].preview = &preview{
				Key: glimpse(l.Message.Key), Reason: cmp.Or(excerpt(l.Error, maxLine), noError), Value: glimpse(l.Message.Value),
				Failures: l.Attempts, Returns: l.Redrives,
			}
			c.previews.put(rows[i], lines[i].preview)
		}
		return nil
	})
	return lines, err == nil
}
