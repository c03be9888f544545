package demo

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
)

// report sets what the broker holds against what should have happened.
type report struct {
	orders     []order
	names      names
	found      map[string][]outcome // by order, each outcome once
	duplicates int
	deadLetter *kgo.Record // the one with the lowest key
}

func newReport(orders []order, n names, records []*kgo.Record) report {
	r := report{orders: orders, names: n, found: map[string][]outcome{}}
	for _, record := range records {
		var what outcome
		switch record.Topic {
		case n.receipts:
			what = outcome(record.Value)
		case n.failed:
			what = notified
		case n.dead:
			what = deadLettered
			if r.deadLetter == nil || bytes.Compare(record.Key, r.deadLetter.Key) < 0 {
				r.deadLetter = record
			}
		}
		if id := string(record.Key); slices.Contains(r.found[id], what) {
			r.duplicates++
		} else {
			r.found[id] = append(r.found[id], what)
		}
	}
	return r
}

// write prints the report, and returns an error if it does not add up.
// Duplicates are shown but allowed, since delivery is at least once.
func (r report) write(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	r.writeDeadLetter(w)
	r.writeTable(w)
	err := r.check()
	if err == nil {
		fmt.Fprintf(w, "\nAll %d orders are accounted for.\n", len(r.orders))
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return err
}

func (r report) writeDeadLetter(w io.Writer) {
	if r.deadLetter == nil {
		return
	}
	shown := []string{broker.HeaderFailureReason, broker.HeaderFailedAttempts, broker.HeaderSourceTopic, broker.HeaderSourceOffset}
	fmt.Fprintf(w, "The dead letter of %s says:\n\n", r.deadLetter.Key)
	for _, h := range r.deadLetter.Headers {
		if slices.Contains(shown, h.Key) {
			fmt.Fprintf(w, "  %s\t%s\n", h.Key, r.names.shorten(string(h.Value)))
		}
	}
	fmt.Fprintln(w)
}

func (r report) writeTable(w io.Writer) {
	found, want, lost := map[outcome]int{}, map[outcome]int{}, 0
	for _, o := range r.orders {
		for _, what := range o.want {
			want[what]++
		}
		for _, what := range r.found[o.ID] {
			found[what]++
		}
		if len(r.found[o.ID]) == 0 {
			lost++
		}
	}
	fmt.Fprint(w, "Read back from the broker:\n\n  outcome\torders\texpected\n")
	for _, what := range []outcome{chargedAtOnce, chargedOnRetry, chargedLater, deadLettered, notified} {
		fmt.Fprintf(w, "  %s\t%6d\t%8d\n", what, found[what], want[what])
	}
	fmt.Fprintf(w, "  lost\t%6d\t%8d\n", lost, 0)
	if r.duplicates > 0 {
		fmt.Fprintf(w, "  duplicates\t%6d\t%8s\n", r.duplicates, "any")
	}
}

// check goes order by order, because two mistakes can cancel out in the totals.
func (r report) check() error {
	sorted := func(outcomes []outcome) []outcome { return slices.Sorted(slices.Values(outcomes)) }
	wrong := slices.DeleteFunc(slices.Clone(r.orders), func(o order) bool {
		return slices.Equal(sorted(r.found[o.ID]), sorted(o.want))
	})
	if len(wrong) == 0 {
		return nil
	}
	first := wrong[0]
	return fmt.Errorf("%d of %d orders do not add up: %s should be %q, and is %q",
		len(wrong), len(r.orders), first.ID, first.want, r.found[first.ID])
}
