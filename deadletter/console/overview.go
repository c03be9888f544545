package console

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console/internal/index"
)

const (
	pageSize    = 25
	shownCauses = 50

	// seenHeader has the version of the page that a browser already shows.
	seenHeader = "Mulligan-Seen"
)

// overview is the first page: the causes, the chart and the list.
type overview struct {
	Query   query
	Mistake string // in the filter
	index.Status
	Missing    bool // the topic does not exist
	Unreadable int  // records of the journal
	Trimmed    bool // the journal

	States     []stateCount
	Causes     []cause // whichever of them is chosen
	MoreCauses int     // letters in those that are not shown
	Chosen     *cause
	Chart      *chart

	Lines              []line
	Count, First, Last int    // of the letters that the filter chooses, and those on this page
	Newer, Older       string // links
}

type stateCount struct {
	Name  string
	Count int
}

type cause struct {
	deadletter.Cause
	Series int // its colour
	Share  float64
}

func (c *Console) showOverview(v *visit, values url.Values) error {
	o := &overview{Query: queryOf(values)}
	page := frame{Title: "Dead letters", Tab: "letters", Body: o}
	filter, err := o.Query.filter(c.cfg.Topic)
	after, cursorErr := parseCursor(values.Get("after"))
	if err := errors.Join(err, cursorErr); err != nil {
		o.Mistake = err.Error()
		c.render(v, http.StatusBadRequest, "overview", page)
		return nil
	}
	text, filter := splitSearch(filter)
	x, err := c.indexFor(text)
	if err != nil {
		return err
	}
	snapshot := x.Look(v.r.Context())
	o.Status, o.Unreadable, o.Trimmed = snapshot.Status, snapshot.Journal.Unreadable, snapshot.Journal.Trimmed
	if o.Missing = errors.Is(o.Err, broker.ErrNoTopic); o.Missing {
		o.Reading = false
	}

	// Ages, and filters such as "2h", move with the clock.
	page.Version = fmt.Sprint(o.Version, "-", time.Now().Unix()/15, "-", c.jobs.runningView().Done)
	seen, polled := v.r.Header[seenHeader]
	if polled && seen[0] == page.Version {
		v.w.WriteHeader(http.StatusNoContent)
		return nil
	}
	rows := o.count(x, snapshot, filter, after)
	o.Chart = newChart(snapshot, filter, o)
	var whole bool
	if o.Lines, whole = c.linesOf(v.r.Context(), snapshot, rows, polled); !whole {
		page.Version = ""
	}
	if page.Poll = 2 * time.Second; o.Err == nil && (o.Reading || !whole) {
		page.Poll = 700 * time.Millisecond
	}
	c.render(v, http.StatusOK, "overview", page)
	return nil
}

// count returns the page's rows. The counts of states and of causes each leave
// their own part of the filter out, so that they show what a click would give.
func (o *overview) count(x *index.Index, s *index.Snapshot, f deadletter.Filter, after *index.Row) []index.Row {
	anyState, anyCause := f, f
	anyState.States, anyCause.Causes = nil, nil
	var (
		states  [deadletter.Dismissed + 1]int
		summary deadletter.Summary
		pager   = index.Pager{Size: pageSize, After: after}
	)
	for row, l := range s.Letters() {
		inCause, inState := anyState.Match(l), anyCause.Match(l)
		if inCause {
			states[l.State]++
		}
		if inState {
			summary.Add(l)
		}
		if inCause && inState {
			pager.Add(row)
		}
	}
	all := stateCount{Name: "all"}
	for state, n := range states {
		o.States, all.Count = append(o.States, stateCount{deadletter.State(state).String(), n}), all.Count+n
	}
	o.States = append(o.States, all)
	o.nameCauses(x, &summary, f.Causes)

	rows, previous := pager.Page()
	o.Count, o.First, o.Last = pager.Total, pager.Before+1, pager.Before+len(rows)
	if pager.Before > 0 {
		o.Newer = o.Query.With("after", cursorOf(previous))
	}
	if o.Last < o.Count {
		o.Older = o.Query.With("after", cursorOf(&rows[len(rows)-1]))
	}
	return rows
}

func (o *overview) nameCauses(x *index.Index, summary *deadletter.Summary, chosen []deadletter.CauseID) {
	o.MoreCauses = summary.Total
	for rank, found := range summary.Causes() {
		isChosen := slices.Contains(chosen, found.ID)
		if rank >= shownCauses && !isChosen {
			continue
		}
		name, ok := x.Name(found.ID)
		if found.Pattern, found.ErrorType = name.Pattern, name.ErrorType; !ok {
			found.Pattern = "Cause " + found.ID.String()
		}
		next := cause{found, min(rank, colours), 100 * float64(found.Count) / float64(summary.Total)}
		o.Causes, o.MoreCauses = append(o.Causes, next), o.MoreCauses-found.Count
		if isChosen {
			o.Chosen = &next
		}
	}
}
