// Package health serves a consumer's liveness and readiness over HTTP.
package health

import (
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/mulligan/mulligan/consumer"
)

const (
	// stuckAfter is the age at which an unsettled message makes a report degraded.
	stuckAfter = time.Minute

	// shown is how many unsettled messages a report lists for a partition.
	shown = 10

	// rebalanceGrace keeps an ordinary rebalance from failing readiness.
	rebalanceGrace = time.Minute
)

// Report is the body of every answer, as JSON.
type Report struct {
	// Live fails only once Run has returned an error. A restart cures neither a
	// stuck message nor an outage, so they never fail it.
	Live bool

	// Ready holds while the consumer is in its group, or has been rebalancing
	// for under a minute.
	Ready bool

	// Degraded says that the breaker is open, a partition is backlogged or its window
	// stays full, or a message is held or has been unsettled for a minute without being due.
	Degraded bool

	// Status is without the errors' text, since probes are rarely behind a login,
	// and lists at most ten messages of a partition.
	Status consumer.Status
}

// Handler answers for paths that end in /live and /ready, with 200 or 503 and a
// [Report].
//
//	http.Handle("/health/", health.Handler(c))
func Handler(c *consumer.Consumer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		report := judge(c.Status())
		ok, known := map[string]bool{"live": report.Live, "ready": report.Ready}[path.Base(r.URL.Path)]
		if !known {
			http.Error(w, "ask for live or ready", http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(report) // the prober has gone
	})
}

func judge(s consumer.Status) Report {
	r := Report{
		Live:     s.Phase != consumer.Stopped,
		Ready:    s.Phase == consumer.Consuming || s.Phase == consumer.Rebalancing && time.Since(s.Since) < rebalanceGrace,
		Degraded: s.Breaker.Open,
		Status:   s,
	}
	for n, p := range s.Partitions {
		r.Degraded = r.Degraded || p.Backlogged || p.WindowFull || slices.ContainsFunc(p.Oldest, stuck)
		s.Partitions[n].Oldest = p.Oldest[:min(len(p.Oldest), shown)]
		for i := range p.Oldest {
			p.Oldest[i].Error = ""
		}
	}
	return r
}

func stuck(u consumer.Unsettled) bool {
	notDue := u.Activity == consumer.Waiting && u.Error == "" && !u.NextTry.IsZero()
	return u.Activity == consumer.Held || u.Age >= stuckAfter && !notDue
}
