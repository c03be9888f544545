// Command bench runs Mulligan beside its peers on a broker, and prints the
// results as Markdown. README.md has the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
)

// At a scale of tiny or less, times mean nothing and there are no pilots.
const tiny = 0.02

type options struct {
	brokers, threeBrokers, tlsBrokers, tlsCA string
	mqtt, amqp                               string

	scenarios, peers regexp.Regexp
	rounds           int
	scale            float64

	cpuProfile, json, svg string
	list, dlq             bool
}

func main() {
	beChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	_, err := bench(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string, usage io.Writer) (o options, err error) {
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(usage)
	f.StringVar(&o.brokers, "brokers", os.Getenv("MULLIGAN_KAFKA_BROKERS"), "`host:port` list of the cluster")
	f.StringVar(&o.threeBrokers, "three-brokers", "", "`host:port` list of a cluster of three on loopback, if -brokers is not one")
	f.StringVar(&o.tlsBrokers, "tls-brokers", os.Getenv("MULLIGAN_KAFKA_TLS_BROKERS"), "`host:port` list of the TLS listeners of -brokers")
	if certs := os.Getenv("MULLIGAN_KAFKA_CERTS"); certs != "" {
		o.tlsCA = filepath.Join(certs, "ca.pem")
	}
	f.StringVar(&o.tlsCA, "tls-ca", o.tlsCA, "PEM `file` that vouches for them")
	f.TextVar(&o.scenarios, "scenarios", regexp.MustCompile(""), "run the scenarios that match this `regexp`")
	f.TextVar(&o.peers, "peers", regexp.MustCompile(""), "run the peers that match this `regexp`")
	f.IntVar(&o.rounds, "rounds", 0, "runs of each peer (default 5, or 3 in wide scenarios)")
	f.Float64Var(&o.scale, "scale", 1, "multiplies the size of topics and the length of runs")
	f.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of each Go run to this `folder`")
	f.StringVar(&o.json, "json", "", "write every run to this `file`")
	f.StringVar(&o.svg, "svg", "", "write a chart of the headline rates to this `file`")
	f.BoolVar(&o.list, "list", false, "list the scenarios and their peers, and run nothing")
	f.BoolVar(&o.dlq, "dlq", false, "time the mulligan command on dead letters; the scenarios are summary and redrive")
	f.StringVar(&o.mqtt, "mqtt", "", "run on the MQTT broker at this `URL`, not on Kafka; the scenarios are clean and 1pct")
	f.StringVar(&o.amqp, "amqp", "", "the same for RabbitMQ at this `URL`")
	switch err := f.Parse(args); {
	case err != nil:
		return o, err
	case f.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", f.Arg(0))
	case !(o.scale > 0) || o.rounds < 0:
		return o, errors.New("-scale and -rounds must be above 0")
	case o.dlq && (o.list || o.cpuProfile+o.json+o.svg+o.peers.String() != ""):
		return o, errors.New("-dlq takes only -brokers, -scenarios, -rounds and -scale")
	case o.mqtt+o.amqp != "" && (o.list || o.dlq || o.json+o.svg+o.peers.String() != ""):
		return o, errors.New("-mqtt and -amqp take only -scenarios, -rounds, -scale and -cpuprofile")
	case o.brokers+o.mqtt+o.amqp == "" && !o.list:
		return o, errors.New(`give -brokers, or first run: eval "$(scripts/kafka.sh start)"`)
	}
	return o, nil
}

func (o *options) chosen() (list []scenario) {
	for _, s := range slices.Concat(headline(), wide()) {
		s.peers = slices.DeleteFunc(slices.Clone(s.peers), func(name string) bool { return !o.peers.MatchString(name) })
		if o.scenarios.MatchString(s.name) && len(s.peers) > 0 {
			list = append(list, s)
		}
	}
	return list
}

func bench(ctx context.Context, args []string, stdout, stderr io.Writer) (outcomes []*outcome, err error) {
	o, err := parse(args, stderr)
	if err != nil {
		return nil, err
	}
	if o.dlq {
		return nil, benchDLQ(ctx, o, stdout, stderr)
	}
	if o.mqtt != "" {
		err = benchQueue(ctx, o, "mqtt", o.mqtt, stdout, stderr)
	}
	if o.amqp != "" && err == nil {
		err = benchQueue(ctx, o, "amqp", o.amqp, stdout, stderr)
	}
	if o.mqtt+o.amqp != "" {
		return nil, err
	}
	chosen := o.chosen()
	if len(chosen) == 0 {
		return nil, errors.New("nothing matches -scenarios and -peers; -list shows what there is")
	}
	if o.list {
		for _, s := range chosen {
			fmt.Fprintf(stdout, "%-22s %-44s %v\n", s.name, s.title, s.peers)
		}
		return nil, nil
	}
	if o.cpuProfile != "" {
		if err := os.MkdirAll(o.cpuProfile, 0o755); err != nil {
			return nil, err
		}
	}

	r := &runner{options: o, progress: stderr, clusters: map[string]*cluster{}}
	outcomes, err = r.runAll(ctx, chosen)
	return outcomes, errors.Join(err, r.close(), o.publish(stdout, outcomes))
}

// publish writes the reports, and returns an error for each peer that failed.
func (o *options) publish(stdout io.Writer, outcomes []*outcome) error {
	if len(outcomes) == 0 {
		return nil
	}
	report(stdout, outcomes)
	var errs []error
	if o.json != "" {
		text, err := json.MarshalIndent(outcomes, "", "  ")
		errs = append(errs, err, os.WriteFile(o.json, text, 0o644))
	}
	if o.svg != "" {
		errs = append(errs, os.WriteFile(o.svg, chart(outcomes), 0o644))
	}
	for _, out := range outcomes {
		for _, p := range out.Series {
			if p.Failed != "" {
				errs = append(errs, fmt.Errorf("%s failed in %s: %s", p.Peer, out.Name, p.Failed))
			}
		}
	}
	return errors.Join(errs...)
}
