package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
)

// report prints a table for each headline scenario, and one for the wide ones.
func report(w io.Writer, outcomes []*outcome) {
	fmt.Fprintf(w, "%s on %s/%s, %d cores. Figures are medians; a spread is the least and the greatest run.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	var wideRows, scaleRows [][]string
	var notes []string
	for _, o := range outcomes {
		notes = append(notes, o.notes()...)
		switch {
		case o.Skipped != "":
		case o.scenario.wide():
			wideRows = append(wideRows, o.wideRow())
			scaleRows = append(scaleRows, o.scaleRows(find(outcomes, o.scenario.tenfold))...)
		default:
			o.headlineTable(w)
		}
	}
	table(w, "Wide", []string{"scenario", "Mulligan messages/s", "spread", "franz-go messages/s", "spread", "ratio", "Mulligan CPU µs", "franz-go CPU µs"}, wideRows)
	table(w, "Ten times the work", []string{"scenario", "peer", "messages", "seconds", "time", "CPU"}, scaleRows)
	if calm, stuck := find(outcomes, "latency-by-key").of(mulligan), find(outcomes, "latency-stuck").of(mulligan); calm != nil && stuck != nil {
		notes = append(notes, "With 1% of keys stuck, the others' p99 is "+ratio(p99.median(stuck), p99.median(calm))+" what it is with none.")
	}
	for _, note := range notes {
		fmt.Fprintf(w, "\n%s\n", note)
	}
}

func find(outcomes []*outcome, name string) *outcome {
	if i := slices.IndexFunc(outcomes, func(o *outcome) bool { return o.Name == name }); i >= 0 {
		return outcomes[i]
	}
	return nil
}

func (o *outcome) label() string { return fmt.Sprintf("%s (`%s`)", o.Title, o.Name) }

func (o *outcome) headlineTable(w io.Writer) {
	f, extras := o.figure(), []figure{cpuEach, allocs, memory}
	if o.scenario.task.Idle > 0 {
		extras = []figure{memory}
	}
	headings := []string{"peer", f.heading, "spread", "to the best peer"}
	for _, extra := range extras {
		headings = append(headings, extra.heading)
	}
	var rows [][]string
	for _, s := range o.Series {
		if len(s.Runs) == 0 {
			continue
		}
		row := []string{contenders[s.Peer].title, short(f.median(s)), f.spread(s), ratio(f.median(s), f.median(o.best()))}
		for _, extra := range extras {
			if s.Runs[0].Memory == 0 && extra.heading != cpuEach.heading { // not a Go program
				row = append(row, "–")
			} else {
				row = append(row, short(extra.median(s)))
			}
		}
		rows = append(rows, row)
	}
	table(w, o.label(), headings, rows)
}

func (o *outcome) wideRow() []string {
	ours, theirs := o.of(mulligan), o.best()
	row := []string{o.label()}
	for _, s := range []*series{ours, theirs} {
		if s == nil || len(s.Runs) == 0 {
			row = append(row, "–", "–")
		} else {
			row = append(row, short(rate.median(s)), rate.spread(s))
		}
	}
	return append(row, ratio(rate.median(ours), rate.median(theirs)), short(cpuEach.median(ours)), short(cpuEach.median(theirs)))
}

func (o *outcome) scaleRows(small *outcome) (rows [][]string) {
	for _, large := range o.Series {
		base := small.of(large.Peer)
		if base == nil || len(base.Runs) == 0 || len(large.Runs) == 0 {
			continue
		}
		few, many := float64(base.Runs[0].Messages), float64(large.Runs[0].Messages)
		rows = append(rows, []string{
			small.Title, contenders[large.Peer].title, short(few) + " → " + short(many),
			short(duration.median(base)) + " → " + short(duration.median(large)),
			ratio(duration.median(large), duration.median(base)), ratio(many*cpuEach.median(large), few*cpuEach.median(base)),
		})
	}
	return rows
}

func (o *outcome) notes() (notes []string) {
	if o.Skipped != "" {
		notes = append(notes, fmt.Sprintf("Skipped `%s`: %s.", o.Name, o.Skipped))
	}
	for _, s := range o.Series {
		if s.Skipped != "" {
			notes = append(notes, fmt.Sprintf("Skipped %s in `%s`: %s.", s.Peer, o.Name, s.Skipped))
		}
		if line, _, _ := strings.Cut(s.Failed, "\n"); line != "" {
			notes = append(notes, fmt.Sprintf("**Failed**: %s in `%s`: %s", s.Peer, o.Name, line))
		}
	}
	return notes
}

func table(w io.Writer, title string, headings []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\n### %s\n\n| %s |\n|---|%s\n", title, strings.Join(headings, " | "), strings.Repeat("--:|", len(headings)-1))
	for _, row := range rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
}
