// Package trial is one run of one peer: what it must do, the handler that all
// peers share, and the clock.
package trial

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"
)

// Order says which messages must run one at a time.
type Order int

// The orders.
const (
	ByPartition Order = iota
	ByKey
	Unordered
)

// Policy is what becomes of a bad message.
type Policy int

// The policies.
const (
	DeadLetter Policy = iota // Tries calls with no wait, then a confirmed copy
	Publish                  // as DeadLetter, then a confirmed notification
	Skip                     // one call, and a line in the log
	RetryTopic               // one failure, a copy, and success after Wait
	RetryOnce                // one failure, and success after Wait
	Stuck                    // a failure every Wait, until the live feed ends
)

// Tries is how often a message is tried before it becomes a dead letter.
const Tries = 3

// BatchSize is the most messages in one call of a batch handler.
const BatchSize = 1000

// Task is what a scenario asks of every peer.
type Task struct {
	Order       Order
	Concurrency int // 0 under ByPartition
	Memory      int // the bound of a peer that has one; 0 for its default
	FailPercent int
	Policy      Policy
	Wait        time.Duration // before a retry

	Sleep   time.Duration // in each call
	Timeout time.Duration // of each call
	JSON    bool
	Batch   bool

	Live time.Duration // messages are produced for this long, and their delay is measured
	Idle time.Duration // CPU is measured for this long after the last message
}

// Moves reports whether bad messages end as dead letters.
func (t Task) Moves() bool { return t.FailPercent > 0 && t.Policy <= Publish }

// CallsIfBad is how many calls of a bad message are counted.
func (t Task) CallsIfBad() int64 {
	switch t.Policy {
	case DeadLetter, Publish:
		return Tries
	case RetryTopic, RetryOnce:
		return 2
	default:
		return 1
	}
}

// Spec is all that a child process is told.
type Spec struct {
	Task
	Peer    string
	Brokers []string
	CAFile  string // turns on TLS

	Group, Topic string
	Moved        string // the dead-letter or retry topic
	Notices      string

	// The trial reads the offsets from From up to To in each partition.
	Partitions int
	From, To   int64
	Good       []int64 // by partition
	Bad        int64

	// Pilot ends the trial this long after the first delivery, finished or not.
	Pilot   time.Duration
	Profile string // a file for the CPU profile
}

// Messages is how many the trial reads.
func (s *Spec) Messages() int64 { return int64(s.Partitions) * (s.To - s.From) }

// TLS returns nil for plain text.
func (s *Spec) TLS() (*tls.Config, error) {
	if s.CAFile == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(s.CAFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate", s.CAFile)
	}
	return &tls.Config{RootCAs: roots}, nil
}

// Result is what a child process measured.
type Result struct {
	Messages int64
	Elapsed  time.Duration
	CPU      time.Duration
	P99      time.Duration `json:",omitempty"`
	Allocs   uint64        `json:",omitempty"`
	Memory   uint64        `json:",omitempty"` // bytes that the Go runtime has mapped
}

// Rate is messages a second.
func (r Result) Rate() float64 { return float64(r.Messages) / r.Elapsed.Seconds() }
