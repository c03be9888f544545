package kafka

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/sasl"
)

// Config says how to reach a cluster. Only Brokers is required.
type Config struct {
	// Brokers are the "host:port" addresses from which the rest of the cluster
	// is learnt. One entry may list several, with commas. The port defaults to
	// 9092.
	Brokers []string

	// TLS turns on TLS; with Certificates it is mutual. An empty ServerName is
	// each broker's host.
	TLS *tls.Config

	// SASL is [OAuthBearer] or any kafka-go mechanism, such as plain.Mechanism or
	// the result of scram.Mechanism.
	SASL sasl.Mechanism

	// ClientID names this client in the brokers' logs and quotas. Default
	// "mulligan".
	ClientID string

	// CreateTopics creates missing sources and destinations when a consumer
	// starts. A destination is as durable as its sources, keeps records at least
	// as long, and has no size limit. Without it, a missing topic is an error.
	CreateTopics bool

	// AllowCompacted lists the compacted topics that may be the destination of a
	// move, although compaction deletes all but the last copy of each key.
	AllowCompacted []string

	// Compression is the codec for writes. Default none. Every codec is read.
	Compression compress.Compression

	// StartAt is where a group starts in a partition with no commit. Default
	// [Earliest]. Retry topics, and partitions that appear while the consumer
	// runs, always start at the earliest offset.
	StartAt Start

	// OutOfRange is where a group resumes when the log no longer holds its
	// offset. Default [Earliest].
	OutOfRange Start

	// SessionTimeout is how long the group waits for a silent member before it
	// gives its partitions away. Default 30 s.
	SessionTimeout time.Duration

	// RebalanceTimeout is how long the group waits for a member to drain and
	// rejoin. Default 60 s.
	RebalanceTimeout time.Duration

	// HeartbeatInterval is also how soon a member learns of a rebalance. Default
	// 1 s, or a third of SessionTimeout if that is less.
	HeartbeatInterval time.Duration

	// MaxBatchBytes is the most that one record batch may take in memory: its
	// records, expanded, and 40 bytes for each header. Reading a larger one is an
	// error that names its position, and none is written. Default 32 MiB, which is
	// half of a consumer's default MaxBufferedBytes.
	MaxBatchBytes int
}

// Start is a place to start reading a partition. The zero value is [Earliest].
type Start struct {
	kind startKind
	at   time.Time
}

type startKind int

const (
	startEarliest startKind = iota
	startLatest
	startAtTime
	startFail
)

// Earliest starts at the oldest record that the log holds.
func Earliest() Start { return Start{} }

// Latest starts after the newest record, passing over all that are there.
func Latest() Start { return Start{kind: startLatest} }

// At starts at the first record stamped t or later, or at the end if there is
// none.
func At(t time.Time) Start { return Start{kind: startAtTime, at: t} }

// Fail stops the consumer with an error that names the partition.
func Fail() Start { return Start{kind: startFail} }

// resolve returns c with its defaults filled in, or every mistake in it.
func (c Config) resolve() (Config, error) {
	c.ClientID = cmp.Or(c.ClientID, "mulligan")
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 30*time.Second)
	c.RebalanceTimeout = cmp.Or(c.RebalanceTimeout, 60*time.Second)
	c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, min(time.Second, c.SessionTimeout/3))
	c.MaxBatchBytes = cmp.Or(c.MaxBatchBytes, 32<<20)

	var err error
	c.Brokers, err = addresses(c.Brokers)
	errs := []error{err}
	timeout := func(name string, d time.Duration) {
		if d < time.Millisecond || d.Milliseconds() > math.MaxInt32 {
			errs = append(errs, fmt.Errorf("%s is %v; it must be between 1ms and 24 days", name, d))
		}
	}
	timeout("SessionTimeout", c.SessionTimeout)
	timeout("RebalanceTimeout", c.RebalanceTimeout)
	timeout("HeartbeatInterval", c.HeartbeatInterval)
	if c.HeartbeatInterval >= c.SessionTimeout {
		errs = append(errs, fmt.Errorf("HeartbeatInterval (%v) must be shorter than SessionTimeout (%v)", c.HeartbeatInterval, c.SessionTimeout))
	}
	if c.MaxBatchBytes < 0 {
		errs = append(errs, errors.New("MaxBatchBytes is negative"))
	}
	if c.Compression < compress.None || c.Compression > compress.Zstd {
		errs = append(errs, fmt.Errorf("Compression is %d, which is no codec", c.Compression)) //nolint:staticcheck // a field's name
	}
	for _, start := range []Start{c.StartAt, c.OutOfRange} {
		if start.kind == startAtTime && start.at.UnixMilli() < 0 {
			errs = append(errs, fmt.Errorf("kafka.At(%v) is before 1970", start.at))
		}
	}
	return c, errors.Join(errs...)
}

// addresses turns lists as people type them into "host:port" addresses.
func addresses(lists []string) ([]string, error) {
	if strings.Contains(strings.Join(lists, " "), "@") { // not quoted, since it may hold a password
		return nil, errors.New("a broker address has a login; give host:port, and set SASL apart")
	}
	var all []string
	for _, addr := range strings.Fields(strings.ReplaceAll(strings.Join(lists, " "), ",", " ")) {
		if strings.Contains(addr, "://") {
			return nil, fmt.Errorf("broker address %q has a scheme; give host:port, and set TLS and SASL apart", addr)
		}
		full := addr
		if !strings.Contains(addr, ":") || strings.HasSuffix(addr, "]") {
			full += ":9092"
		}
		_, port, err := net.SplitHostPort(full)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if err != nil {
			return nil, fmt.Errorf("broker address %q is not host:port", addr)
		}
		all = append(all, full)
	}
	if len(all) == 0 {
		return nil, errors.New("no broker address: set Brokers")
	}
	return all, nil
}
