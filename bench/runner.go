package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mulligan/mulligan/bench/trial"
)

const (
	runTime   = time.Second
	pilotTime = 400 * time.Millisecond
	warmTime  = 5 * time.Second // of a JVM
	patience  = 2 * time.Minute // with one run
)

// An outcome is the runs of one scenario.
type outcome struct {
	Name, Title string
	Skipped     string `json:",omitempty"`
	Series      []*series

	scenario scenario
}

// A series is the runs of one peer in one scenario.
type series struct {
	Peer    string
	Runs    []trial.Result
	Skipped string `json:",omitempty"`
	Failed  string `json:",omitempty"`

	messages int64 // in each run
	piloted  bool
	jvm      *jvm
}

// runner runs scenarios one after another.
type runner struct {
	options
	progress io.Writer
	clusters map[string]*cluster
}

func (r *runner) close() (err error) {
	for _, c := range r.clusters {
		err = errors.Join(err, c.close())
	}
	return err
}

// scaled shrinks or grows a scenario's sizes and periods by -scale.
func (r *runner) scaled(s scenario) scenario {
	partitions := int64(s.shape.partitions)
	count := func(n int64) int64 { return max(1, int64(float64(n)*r.scale)/partitions) * partitions }
	s.shape.messages = count(s.shape.messages)
	if s.exactly > 0 {
		s.exactly = count(s.exactly)
	}
	s.task.Live, s.task.Idle = r.period(s.task.Live), r.period(s.task.Idle)
	s.task.Wait = min(s.task.Wait, r.period(runTime))
	return s
}

func (r *runner) period(d time.Duration) time.Duration { return time.Duration(float64(d) * r.scale) }

// runAll returns the scenarios that finished, even with an error. It deletes
// each input topic after its last use.
func (r *runner) runAll(ctx context.Context, list []scenario) (outcomes []*outcome, err error) {
	for i, s := range list {
		out, err := r.run(ctx, s)
		if err != nil {
			return outcomes, err
		}
		outcomes = append(outcomes, out)
		used := out.scenario.shape
		if slices.ContainsFunc(list[i+1:], func(later scenario) bool { return r.scaled(later).shape == used }) {
			continue
		}
		for _, c := range r.clusters {
			if err := c.drop(ctx, c.inputs[used]); err != nil {
				return outcomes, err
			}
		}
	}
	return outcomes, nil
}

// run gives each peer its rounds, in turn. A peer that fails is noted and left out.
func (r *runner) run(ctx context.Context, s scenario) (*outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s = r.scaled(s)
	out := &outcome{Name: s.name, Title: s.title, scenario: s}
	v, err := r.venue(ctx, s.route)
	if skip, ok := errors.AsType[skipError](err); ok {
		out.Skipped = string(skip)
		return out, nil
	} else if err != nil {
		return nil, err
	}

	for _, name := range s.peers {
		out.Series = append(out.Series, &series{Peer: name})
	}
	defer func() {
		for _, p := range out.Series {
			p.jvm.stop()
		}
	}()
	rounds := 5
	if s.wide() {
		rounds = 3
	}
	for round := range cmp.Or(r.rounds, rounds) {
		first := round % len(out.Series)
		for _, p := range slices.Concat(out.Series[first:], out.Series[:first]) {
			if p.Skipped != "" || p.Failed != "" {
				continue
			}
			err := r.round(ctx, v, s, p)
			if skip, ok := errors.AsType[skipError](err); ok {
				p.Skipped = string(skip)
			} else if ctx.Err() != nil {
				return nil, ctx.Err()
			} else if err != nil {
				p.Failed, p.Runs = err.Error(), nil
				fmt.Fprintf(r.progress, "%s %s: %v\n", s.name, p.Peer, err)
			}
		}
	}
	return out, nil
}

func (s scenario) wide() bool { return strings.HasPrefix(s.name, "wide/") }

// round adds a run to p.
func (r *runner) round(ctx context.Context, v venue, s scenario, p *series) error {
	began := time.Now()
	spec := trial.Spec{Task: s.task, Peer: p.Peer, Brokers: v.brokers, CAFile: v.caFile, Partitions: s.shape.partitions}
	if len(p.Runs) == 0 {
		if err := r.warmUp(ctx, v, s, spec, p); err != nil {
			return err
		}
	}

	if r.cpuProfile != "" {
		name := fmt.Sprintf("%s.%s.%d.pprof", strings.ReplaceAll(s.name, "/", "-"), p.Peer, len(p.Runs)+1)
		spec.Profile = filepath.Join(r.cpuProfile, name)
	}
	result, err := v.trial(ctx, s.shape, spec, p.jvm, p.messages)
	if err != nil {
		return err
	}
	p.Runs = append(p.Runs, result)
	if p.piloted && result.Elapsed < r.runTime(p)*3/4 { // the pilot was slow
		r.size(p, s, result)
	}
	fmt.Fprintf(r.progress, "%s %s: %d messages in %.2f s (%.1f s in all)\n",
		s.name, p.Peer, result.Messages, result.Elapsed.Seconds(), time.Since(began).Seconds())
	return nil
}

// warmUp starts and warms p's JVM, if it has one, and sizes its runs by a pilot.
func (r *runner) warmUp(ctx context.Context, v venue, s scenario, spec trial.Spec, p *series) (err error) {
	pilots := []time.Duration{pilotTime}
	if folder := contenders[p.Peer].java; folder != "" {
		if p.jvm, err = startJVM(ctx, folder); err != nil {
			return err
		}
		pilots = []time.Duration{warmTime, runTime}
	}
	all := s.shape.messages
	switch {
	case s.exactly > 0:
		p.messages = s.exactly
	case s.task.Live > 0:
		p.messages = all
	case r.scale <= tiny && (s.task.FailPercent > 1 || s.task.Sleep > 0):
		p.messages = min(all, 80)
	case r.scale <= tiny:
		p.messages = all
	default:
		for _, length := range pilots {
			spec.Pilot = r.period(length)
			result, err := v.trial(ctx, s.shape, spec, p.jvm, all)
			if err != nil {
				return err
			}
			r.size(p, s, result)
		}
	}
	return nil
}

// size gives p as many messages as it would read in one run at this rate.
func (r *runner) size(p *series, s scenario, last trial.Result) {
	p.messages, p.piloted = min(s.shape.messages, int64(last.Rate()*r.runTime(p).Seconds())), true
}

// runTime is longer for a JVM, whose threads take a while to start.
func (r *runner) runTime(p *series) time.Duration {
	if p.jvm != nil {
		return r.period(runTime * 3 / 2)
	}
	return r.period(runTime)
}
