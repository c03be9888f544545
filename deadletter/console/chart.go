package console

import (
	"slices"
	"time"

	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console/internal/index"
)

const (
	bars    = 72 // at most
	ticks   = 6
	colours = 6 // the largest causes have one each, and the rest share another

	second = int64(1000)
	minute = 60 * second
	hour   = 60 * minute
	day    = 24 * hour
)

var steps = []int64{second, 2 * second, 5 * second, 10 * second, 30 * second, minute, 2 * minute, 5 * minute,
	10 * minute, 20 * minute, 30 * minute, hour, 2 * hour, 3 * hour, 6 * hour, 12 * hour, day}

// chart is the chosen letters over time, as stacked bars. It is drawn in a box
// that has a unit of width for each bar, and is 100 high.
type chart struct {
	Width int
	Step  string
	Top   int // the count at the top edge
	Peak  int
	Bars  []bar
	Ticks []string
}

type bar struct {
	X, Count int
	From     time.Time
	Link     string // to its letters
	Parts    []part
}

type part struct {
	Series    int
	Y, Height float64
}

// newChart returns nil if no letter has a time.
func newChart(s *index.Snapshot, f deadletter.Filter, o *overview) *chart {
	first, last := int64(-1), int64(-1)
	for row, l := range s.Letters() {
		if row.Failed > 0 && (first < 0 || row.Failed < first || row.Failed > last) && f.Match(l) {
			if last = max(last, row.Failed); first < 0 || row.Failed < first {
				first = row.Failed
			}
		}
	}
	if first < 0 {
		return nil
	}
	step := ((last-first)/(bars-1)/day + 1) * day
	if i := slices.IndexFunc(steps, func(step int64) bool { return last/step-first/step < bars }); i >= 0 {
		step = steps[i]
	}
	slots := max(bars/3, (last/step-first/step)/ticks*ticks+ticks)
	start := last/step - slots + 1

	var coloured []deadletter.CauseID
	for _, c := range o.Causes[:min(len(o.Causes), colours)] {
		coloured = append(coloured, c.ID)
	}
	var counts [bars][colours + 1]int
	var totals [bars]int
	for row, l := range s.Letters() {
		if row.Failed > 0 && f.Match(l) {
			x, series := row.Failed/step-start, slices.Index(coloured, row.Cause)
			if series < 0 {
				series = colours
			}
			counts[x][series]++
			totals[x]++
		}
	}

	c := &chart{Width: int(slots), Step: spanText(step), Peak: slices.Max(totals[:])}
	c.Top = roundUp(c.Peak)
	at := func(x int) time.Time { return time.UnixMilli((start + int64(x)) * step).UTC() }
	for x, total := range totals[:slots] {
		if x%(c.Width/ticks) == 0 {
			c.Ticks = append(c.Ticks, tickText(at(x), step))
		}
		if total > 0 {
			link := o.Query.With("since", at(x).Format(time.DateTime), "until", at(x+1).Format(time.DateTime))
			c.Bars = append(c.Bars, bar{x, total, at(x), link, stack(counts[x][:], total, c.Top)})
		}
	}
	return c
}

// stack keeps a bar of one letter visible beside one of a million.
func stack(counts []int, total, top int) (parts []part) {
	y, each := 100.0, max(100/float64(top), 1.5/float64(total))
	for series, n := range counts {
		if n > 0 {
			y -= each * float64(n)
			parts = append(parts, part{series, y, each * float64(n)})
		}
	}
	return parts
}

// roundUp returns a round number whose half is one too.
func roundUp(n int) int {
	for unit := 1; ; unit *= 10 {
		for _, factor := range []int{2, 4, 6, 8, 10, 12, 16} {
			if factor*unit >= n {
				return factor * unit
			}
		}
	}
}

func tickText(t time.Time, step int64) string {
	switch {
	case step < minute:
		return t.Format(time.TimeOnly)
	case step < day:
		return t.Format("Jan 2 15:04")
	}
	return t.Format(time.DateOnly)
}
