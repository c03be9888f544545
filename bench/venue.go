package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/mulligan/mulligan/bench/trial"
)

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

// trial has j, or else a new process, read the last messages of a shape's
// topic, and checks what it did.
func (v venue) trial(ctx context.Context, s shape, spec trial.Spec, j *jvm, messages int64) (result trial.Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := v.prepare(ctx, s, &spec, messages); err != nil {
		return result, err
	}
	fed := make(chan error, 1)
	if spec.Live > 0 {
		go func() { fed <- v.feed(ctx, &spec, s) }()
	} else {
		fed <- nil
	}
	if j != nil {
		result, err = j.run(ctx, &spec)
	} else {
		result, err = runChild(ctx, &spec)
	}
	if err = errors.Join(err, <-fed); err == nil && spec.Pilot == 0 && !contenders[spec.Peer].limit {
		err = v.check(ctx, &spec, s)
	}
	if spec.Bad > 0 {
		err = errors.Join(err, v.drop(ctx, spec.Moved, spec.Notices))
	}
	return result, err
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
	if err == nil && c.unused == "" {
		c.unused, err = c.create(ctx, "moved", standard.partitions)
	}
	spec.Moved = c.unused
	if spec.Bad > 0 {
		c.unused = ""
	}
	if err == nil && spec.Policy == trial.Publish {
		spec.Notices, err = c.create(ctx, "notices", standard.partitions)
	}
	if err == nil {
		spec.Group, err = c.startGroup(ctx, spec)
	}
	return err
}
