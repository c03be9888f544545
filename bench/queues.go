package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/mulligan/mulligan/bench/trial"
)

// rig is how the peers of a broker with no offsets are run. A trial's Brokers
// holds the broker's URL, and its one partition is number 0.
type rig struct {
	title    string
	messages int         // in a run at scale 1
	peers    []queuePeer // Mulligan first

	// fill makes s.Topic hold the values for s.Group, and s.Moved keep what it gets.
	fill func(ctx context.Context, s *trial.Spec, values [][]byte) error

	// clear removes what fill made, even after a failure. It returns how many
	// messages were left in s.Topic, and the values in s.Moved.
	clear func(ctx context.Context, s *trial.Spec) (left int, dead [][]byte, err error)
}

type queuePeer struct {
	name string
	run  trial.Peer
}

// rigs are by the name of their flag.
var rigs = map[string]rig{}

func register(flag string, r rig) {
	rigs[flag] = r
	for _, p := range r.peers {
		contenders[flag+"/"+p.name] = contender{run: p.run}
	}
}

var queueScenarios = []struct {
	name        string
	failPercent int
}{{"clean", 0}, {"1pct", 1}}

func benchQueue(ctx context.Context, o options, flag, url string, stdout, stderr io.Writer) error {
	r, ok := rigs[flag]
	if !ok {
		return fmt.Errorf("there is no benchmark for -%s", flag)
	}
	if o.cpuProfile != "" {
		if err := os.MkdirAll(o.cpuProfile, 0o755); err != nil {
			return err
		}
	}
	var rows [][]string
	for _, s := range queueScenarios {
		if !o.scenarios.MatchString(s.name) {
			continue
		}
		all := make([]series, len(r.peers))
		for turn := range cmp.Or(o.rounds, 5) * len(all) {
			who := (turn + turn/len(all)) % len(all) // another is first each round
			name := r.peers[who].name
			spec := &trial.Spec{Task: trial.Task{FailPercent: s.failPercent}, Peer: flag + "/" + name, Brokers: []string{url}}
			if o.cpuProfile != "" {
				spec.Profile = filepath.Join(o.cpuProfile, fmt.Sprintf("%s-%s-%s.pprof", flag, s.name, name))
			}
			result, err := r.run(ctx, spec, max(100, int(float64(r.messages)*o.scale)))
			if err != nil {
				return fmt.Errorf("%s failed in %s: %w", name, s.name, err)
			}
			fmt.Fprintf(stderr, "%s, %s: %s messages/s\n", s.name, name, short(result.Rate()))
			all[who].Runs = append(all[who].Runs, result)
		}
		best := 0.0
		for i := range all[1:] {
			best = max(best, rate.median(&all[1+i]))
		}
		for i, p := range r.peers {
			runs := &all[i]
			rows = append(rows, []string{s.name, p.name, short(rate.median(runs)), rate.spread(runs),
				short(cpuEach.median(runs)), short(allocs.median(runs)), ratio(rate.median(runs), best)})
		}
	}
	if len(rows) == 0 {
		return errors.New("nothing matches -scenarios; there are clean and 1pct")
	}
	table(stdout, r.title, []string{"scenario", "program", rate.heading, "spread", cpuEach.heading, allocs.heading, "over the best bare loop"}, rows)
	return nil
}

// run times one peer on a new backlog of n messages, and checks what it leaves.
func (r rig) run(ctx context.Context, s *trial.Spec, n int) (result trial.Result, err error) {
	name := "bench-" + strings.ToLower(rand.Text()[:10])
	s.Group, s.Topic, s.Moved, s.Partitions, s.To = name, name, name+"-dead", 1, int64(n)
	values, bad := make([][]byte, n), make(map[string]bool)
	for i := range values {
		padding := bytes.Repeat([]byte{'.'}, standard.valueBytes-trial.Framing)
		copy(padding, strconv.Itoa(i))
		if values[i] = trial.AppendValue(nil, i%100, padding); i%100 < s.FailPercent {
			bad[string(values[i])] = true
		}
	}
	s.Bad, s.Good = int64(len(bad)), []int64{int64(n - len(bad))}

	running, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err = r.fill(running, s, values); err == nil {
		result, err = runChild(running, s)
	}
	clearing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	left, dead, clearErr := r.clear(clearing, s)
	if err = errors.Join(err, clearErr); err != nil {
		return result, err
	}
	for _, value := range dead {
		delete(bad, string(value))
	}
	if left > 0 || len(bad) > 0 || int64(len(dead)) != s.Bad {
		err = fmt.Errorf("%d messages are left; %d bad ones have %d dead letters, and %d have none", left, s.Bad, len(dead), len(bad))
	}
	return result, err
}
