package main

import (
	"math"
	"slices"
	"strconv"

	"github.com/mulligan/mulligan/bench/trial"
)

// A figure is one number taken from each run.
type figure struct {
	heading string
	of      func(trial.Result) float64
	cost    bool // less is better
}

var (
	rate     = figure{"messages/s", trial.Result.Rate, false}
	p99      = figure{"p99 ms", func(r trial.Result) float64 { return r.P99.Seconds() * 1e3 }, true}
	coreUse  = figure{"% of a core", func(r trial.Result) float64 { return 100 * r.CPU.Seconds() / r.Elapsed.Seconds() }, true}
	cpuEach  = figure{"CPU µs/message", func(r trial.Result) float64 { return r.CPU.Seconds() * 1e6 / float64(r.Messages) }, true}
	allocs   = figure{"allocs/message", func(r trial.Result) float64 { return float64(r.Allocs) / float64(r.Messages) }, true}
	memory   = figure{"Go memory MiB", func(r trial.Result) float64 { return float64(r.Memory) / (1 << 20) }, true}
	duration = figure{"seconds", func(r trial.Result) float64 { return r.Elapsed.Seconds() }, true}
)

// figure is what the scenario is judged by.
func (o *outcome) figure() figure {
	switch task := o.scenario.task; {
	case task.Live > 0:
		return p99
	case task.Idle > 0:
		return coreUse
	}
	return rate
}

func (f figure) sorted(s *series) []float64 {
	values := make([]float64, len(s.Runs))
	for i, r := range s.Runs {
		values[i] = f.of(r)
	}
	slices.Sort(values)
	return values
}

// median is NaN for a peer that did not run.
func (f figure) median(s *series) float64 {
	if s == nil || len(s.Runs) == 0 {
		return math.NaN()
	}
	return middle(f.sorted(s))
}

func middle(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

// spread is the least and the greatest value.
func (f figure) spread(s *series) string {
	v := f.sorted(s)
	return short(v[0]) + " to " + short(v[len(v)-1])
}

// best is the best peer other than Mulligan and the limits, or nil.
func (o *outcome) best() (best *series) {
	f := o.figure()
	for _, s := range o.Series {
		if s.Peer == mulligan || contenders[s.Peer].limit || len(s.Runs) == 0 {
			continue
		}
		if best == nil || (f.median(s) < f.median(best)) == f.cost {
			best = s
		}
	}
	return best
}

func (o *outcome) of(peer string) *series {
	if o != nil {
		for _, s := range o.Series {
			if s.Peer == peer {
				return s
			}
		}
	}
	return nil
}

// short writes three digits, as in 2.10M, 406k and 0.452.
func short(v float64) string {
	unit := ""
	switch {
	case math.IsNaN(v):
		return "–"
	case v >= 999_500:
		v, unit = v/1e6, "M"
	case v >= 999.5:
		v, unit = v/1e3, "k"
	}
	decimals := 0
	for limit := 99.95; v < limit && decimals < 3; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + unit
}

func ratio(a, b float64) string {
	if math.IsNaN(a / b) {
		return "–"
	}
	return strconv.FormatFloat(a/b, 'f', 2, 64) + "x"
}
