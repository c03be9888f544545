package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/bench/peer"
	"github.com/mulligan/mulligan/broker"
)

// dlqBench times the mulligan command on one topic of dead letters.
type dlqBench struct {
	*cluster
	binary        string
	letters       int64
	outOfOrder    bool
	topic, origin string
}

// dlqPeers are in the order of a job's timings.
var dlqPeers = []string{"mulligan", "franz-go", "franz-go, tuned"}

func benchDLQ(ctx context.Context, o options, stdout, stderr io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "mulligan-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "mulligan")
	build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", binary, "./cmd/mulligan")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building mulligan (run this as: go -C bench run . -dlq): %w: %s", err, out)
	}
	c, err := connect(ctx, o.brokers)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.close()) }()

	var rows [][]string
	for _, letters := range []float64{100_000, 1_000_000} {
		for _, outOfOrder := range []bool{false, true} {
			d := &dlqBench{cluster: c, binary: binary, letters: max(1, int64(letters*o.scale)), outOfOrder: outOfOrder}
			more, err := d.run(ctx, o, stderr)
			if rows = append(rows, more...); err != nil {
				return err
			}
		}
	}
	table(stdout, "Dead letters", []string{"job", "letters", "program", "seconds", "spread", "CPU seconds", "peak MB", "time over the faster peer's"}, rows)
	return nil
}

// run times the chosen jobs that are for its kind of topic.
func (d *dlqBench) run(ctx context.Context, o options, progress io.Writer) (rows [][]string, err error) {
	jobs := []string{"summary", "redrive"}
	if d.outOfOrder {
		jobs = []string{"reorder"}
	}
	if jobs = slices.DeleteFunc(jobs, func(job string) bool { return !o.scenarios.MatchString(job) }); len(jobs) == 0 {
		return nil, nil
	}
	if err := d.fill(ctx); err != nil {
		return nil, err
	}
	for _, job := range jobs {
		timings, err := d.rounds(ctx, job, cmp.Or(o.rounds, 5), progress)
		if err != nil {
			return nil, err
		}
		rows = append(rows, d.rows(job, timings)...)
	}
	return rows, d.drop(ctx, d.topic)
}

func (d *dlqBench) fill(ctx context.Context) (err error) {
	if d.topic, err = d.create(ctx, "dlq", standard.partitions); err != nil {
		return err
	}
	d.origin = d.name("orders")
	s := shape{partitions: standard.partitions, keys: standard.keys, valueBytes: 1024, messages: d.letters}
	changes := []func(*kgo.Record){asDeadLetter(d.origin, d.topic)}
	if d.outOfOrder {
		changes = append(changes, byDifferentPaths(d.letters/10))
	}
	return d.produce(ctx, d.topic, s, 0, changes...)
}

// byDifferentPaths gives letters an origin with another partitioner, so that each of
// its partitions has letters in every partition here. Every third letter arrives
// after delay later ones, as if through a retry topic.
func byDifferentPaths(delay int64) func(*kgo.Record) {
	arrived, began := int64(0), time.Now().UTC().Add(-2*time.Hour)
	return func(r *kgo.Record) {
		place := arrived + delay
		if arrived++; arrived%3 == 0 {
			place -= delay
		}
		origin := map[string]string{
			broker.HeaderSourcePartition: fmt.Sprint(crc32.ChecksumIEEE(r.Key) % uint32(standard.partitions)),
			broker.HeaderSourceOffset:    fmt.Sprint(place),
			broker.HeaderSourceTimestamp: began.Add(time.Duration(place) * time.Millisecond).Format(time.RFC3339Nano),
		}
		for i, h := range r.Headers {
			if value, ok := origin[h.Key]; ok {
				r.Headers[i].Value = []byte(value)
			}
		}
	}
}

// rounds has the programs take turns, with another one first each round.
func (d *dlqBench) rounds(ctx context.Context, job string, rounds int, progress io.Writer) ([][]timing, error) {
	timings := make([][]timing, len(dlqPeers))
	for turn := range rounds * len(dlqPeers) {
		who, run := (turn+turn/len(dlqPeers))%len(dlqPeers), d.summarize
		if job != "summary" {
			run = d.redrive
		}
		t, err := run(ctx, who)
		if err != nil {
			return nil, fmt.Errorf("%s of %d letters by %s: %w", job, d.letters, dlqPeers[who], err)
		}
		fmt.Fprintf(progress, "%s of %d letters by %s: %.2f s\n", job, d.letters, dlqPeers[who], t.Elapsed.Seconds())
		timings[who] = append(timings[who], t)
	}
	return timings, nil
}

func (d *dlqBench) time(ctx context.Context, who int, to string, args ...string) (timing, error) {
	if who > 0 {
		return timeBare(ctx, peer.Bare{Brokers: d.seeds, Topic: d.topic, To: to, Records: d.letters, Tuned: who == 2})
	}
	return timeCommand(ctx, append([]string{d.binary, "dlq"}, append(args, "--brokers", strings.Join(d.seeds, ","), "--topic", d.topic)...))
}

func (d *dlqBench) summarize(ctx context.Context, who int) (timing, error) {
	t, err := d.time(ctx, who, "", "summary")
	if want := fmt.Sprintf("%s letters with %d causes.", humanize.Comma(d.letters), len(failures)); err == nil && who == 0 && !strings.Contains(t.Output, want) {
		err = fmt.Errorf("it did not find %s\n%.3000s", want, t.Output)
	}
	return t, err
}

// redrive begins with an empty origin and no journal.
func (d *dlqBench) redrive(ctx context.Context, who int) (timing, error) {
	if err := d.createNamed(ctx, d.origin, standard.partitions); err != nil {
		return timing{}, err
	}
	journal := d.name("journal")
	t, err := d.time(ctx, who, d.origin, "redrive", "--yes", "--journal", journal)
	if err != nil {
		_, _ = d.admin.DeleteTopic(context.WithoutCancel(ctx), journal) // if it got that far
		return t, err
	}
	if who == 0 {
		d.topics[journal] = true
	}
	ends, err := d.admin.ListEndOffsets(ctx, d.origin)
	copies := int64(0)
	ends.Each(func(end kadm.ListedOffset) { copies += end.Offset })
	if copies != d.letters {
		err = errors.Join(err, fmt.Errorf("the origin has %d copies", copies))
	}
	return t, errors.Join(err, d.drop(ctx, d.origin, journal))
}

// rows has medians, but the highest peak of memory.
func (d *dlqBench) rows(job string, timings [][]timing) (rows [][]string) {
	sorted := func(who int, of func(timing) float64) (values []float64) {
		for _, t := range timings[who] {
			values = append(values, of(t))
		}
		slices.Sort(values)
		return values
	}
	elapsed := func(t timing) float64 { return t.Elapsed.Seconds() }
	best := min(middle(sorted(1, elapsed)), middle(sorted(2, elapsed)))
	for who, name := range dlqPeers {
		seconds := sorted(who, elapsed)
		rows = append(rows, []string{
			job, humanize.Comma(d.letters), name, short(middle(seconds)), short(seconds[0]) + " to " + short(slices.Max(seconds)),
			short(middle(sorted(who, func(t timing) float64 { return t.CPU.Seconds() }))),
			short(slices.Max(sorted(who, func(t timing) float64 { return float64(t.Resident) / 1e6 }))),
			ratio(middle(seconds), best),
		})
	}
	return rows
}
