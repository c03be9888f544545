package simulation

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed")
	seeds     = flag.Uint64("seeds", 1500, "how many seeds to run")
	failures  = flag.Int("failures", 1, "stop after so many seeds have failed")
)

func TestRandomConsumersKeepThePromiseUnderRandomFaults(t *testing.T) {
	t.Setenv("GODEBUG", "tracebacklabels=1") // so that a panic in the engine names its seed
	totals, failed := make(map[string]int), 0
	for seed := *firstSeed; seed < *firstSeed+*seeds && failed < *failures; seed++ {
		w := newWorld(seed)
		if problem := w.simulate(t); problem != "" {
			failed++
			p := &process{world: w, rec: record.New(&w.log, "")}
			t.Errorf("seed %d: %s\n\n%v%s\n\nA seed does not fix how goroutines are scheduled, so this repeats it:\n"+
				"\tgo test ./internal/simulation -failfast -count 200 -seeds 1 -seed %[1]d", seed, problem, w.plan, describe(p.config()))
		}
		for what, n := range w.counts {
			totals[what] += n
		}
	}
	var b strings.Builder
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(&b, "\n%12d %s", totals[what], what)
	}
	if !t.Failed() {
		t.Logf("%d seeds covered:%s", *seeds, &b)
	}
}

// simulate returns what went wrong, or "".
func (w *world) simulate(t *testing.T) (problem string) {
	t.Helper()
	spinning := time.AfterFunc(2*time.Minute, func() { panic(fmt.Sprintf("seed %d: virtual time stands still", w.seed)) })
	defer spinning.Stop()
	defer func() {
		// synctest panics if a goroutine is left.
		if left := recover(); left != nil {
			problem = fmt.Sprintf(`broken rule "leak": %v`, left)
		}
	}()
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(w.seed)), func(context.Context) {
		synctest.Test(t, func(*testing.T) {
			w.run()
			problem = w.judge()
		})
	})
	return problem
}

func (w *world) judge() string {
	events := slices.Values(w.log.Events())
	w.Stored, w.Once = w.stored, w.Gentle
	report := history.Check(w.Spec, events)
	w.counts["messages"], w.counts["calls"], w.counts["duplicates"] = w.Messages, report.Calls, report.Duplicates
	if w.Gentle && w.Oversized == 0 {
		w.counts["seeds that allow no duplicate"] = 1
	}
	for _, kind := range []history.Kind{
		history.Assigned, history.Decided, history.Excused, history.Condemned, history.Released, history.Copying, history.Publishing, history.Committing, history.Acked,
		history.Escalated, history.BlockedByWrite, history.BlockedByHook, history.FilterPanicked, history.ChainCrashed,
	} {
		w.counts["noted: "+kind.String()] = report.Events[kind]
	}
	switch {
	case report.Broken > 0 && (w.err == nil || report.Violations[0].Rule != history.Lost):
		return fmt.Sprintf("%v\n\n%s", report.Violations[0], history.Trace(events, report.Violations[0]))
	case report.Broken > 0:
		return fmt.Sprintf("%v\n\n%s", w.err, history.Trace(events, report.Violations[0]))
	case w.err != nil:
		return fmt.Sprintf("%v\n\n%s", w.err, history.Trace(events, history.Violation{}))
	}
	return ""
}
