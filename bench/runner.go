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

// A venue is where a scenario runs: the harness's cluster, and the peers' way to it.
type venue struct {
	*cluster
	brokers []string
	caFile  string
}

// skipError is why something cannot run here. It does not fail the benchmark.
type skipError string

func (e skipError) Error() string { return string(e) }

// venue lasts until ctx ends.
func (r *runner) venue(ctx context.Context, way route) (v venue, err error) {
	brokers := r.brokers
	if way == delayed {
		brokers = cmp.Or(r.threeBrokers, brokers)
	}
	if r.clusters[brokers] == nil {
		c, err := connect(ctx, brokers)
		if err != nil {
			return v, err
		}
		r.clusters[brokers] = c
	}
	v.cluster = r.clusters[brokers]
	v.brokers = v.seeds
	switch way {
	case overTLS:
		if r.tlsBrokers == "" || r.tlsCA == "" {
			return v, skipError("it needs -tls-brokers and -tls-ca")
		}
		v.brokers, v.caFile = strings.Split(r.tlsBrokers, ","), r.tlsCA
	case delayed:
		if len(v.nodes) < 3 {
			return v, skipError("it needs -three-brokers")
		}
		v.brokers, err = startProxies(ctx, v.nodes)
	}
	return v, err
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
		out.Series = append(out.Series, &series{Peer: name, messages: s.exactly})
	}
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

// round adds a run to p. Before the first, a pilot finds how much p can read.
func (r *runner) round(ctx context.Context, v venue, s scenario, p *series) error {
	began := time.Now()
	spec := trial.Spec{Task: s.task, Peer: p.Peer, Brokers: v.brokers, CAFile: v.caFile, Partitions: s.shape.partitions}
	if s.task.Live > 0 {
		p.messages = s.shape.messages
	} else if p.messages == 0 && r.scale <= tiny {
		p.messages = min(s.shape.messages, 800)
		if s.task.FailPercent == 0 && s.task.Sleep == 0 {
			p.messages = s.shape.messages
		}
	} else if p.messages == 0 {
		pilot := spec
		pilot.Pilot = r.period(pilotTime)
		result, err := r.trial(ctx, v, s.shape, pilot, s.shape.messages)
		if err != nil {
			return err
		}
		p.messages = min(s.shape.messages, int64(result.Rate()*r.period(runTime).Seconds()))
	}

	if r.cpuProfile != "" {
		name := fmt.Sprintf("%s.%s.%d.pprof", strings.ReplaceAll(s.name, "/", "-"), p.Peer, len(p.Runs)+1)
		spec.Profile = filepath.Join(r.cpuProfile, name)
	}
	result, err := r.trial(ctx, v, s.shape, spec, p.messages)
	if err != nil {
		return err
	}
	p.Runs = append(p.Runs, result)
	fmt.Fprintf(r.progress, "%s %s: %d messages in %.2f s (%.1f s in all)\n",
		s.name, p.Peer, result.Messages, result.Elapsed.Seconds(), time.Since(began).Seconds())
	return nil
}

// trial has a new process read the last messages of a shape's topic, and checks it.
func (r *runner) trial(ctx context.Context, v venue, s shape, spec trial.Spec, messages int64) (result trial.Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := v.prepare(ctx, s, &spec, messages); err != nil {
		return result, err
	}
	cmd, err := goChild(ctx, &spec)
	if err != nil {
		return result, err
	}
	fed := make(chan error, 1)
	if spec.Live > 0 {
		go func() { fed <- v.feed(ctx, &spec, s) }()
	} else {
		fed <- nil
	}
	result, err = resultOf(cmd)
	if err = errors.Join(err, <-fed); err == nil && spec.Pilot == 0 && !contenders[spec.Peer].limit {
		err = v.check(ctx, &spec, s)
	}
	return result, errors.Join(err, v.drop(ctx, spec.Moved, spec.Notices))
}

// prepare makes a trial's topics and group, and puts them in spec.
func (c *cluster) prepare(ctx context.Context, s shape, spec *trial.Spec, messages int64) (err error) {
	spec.To = s.messages / int64(s.partitions)
	spec.From = spec.To - max(1, messages/int64(s.partitions))
	s.expect(spec)
	if spec.Live > 0 {
		spec.Topic, err = c.create(ctx, "live", s.partitions)
	} else {
		spec.Topic, err = c.input(ctx, s)
	}
	if err == nil {
		spec.Moved, err = c.create(ctx, "moved", standard.partitions)
	}
	if err == nil && spec.Policy == trial.Publish {
		spec.Notices, err = c.create(ctx, "notices", standard.partitions)
	}
	if err == nil {
		spec.Group, err = c.startGroup(ctx, spec)
	}
	return err
}
