// Package breaker is a circuit breaker that pauses. While a dependency is down
// it holds calls back, so that an outage spends no message's attempts.
//
//	db, err := breaker.New(breaker.Config{
//		Errors: []errorpolicy.Matcher{errorpolicy.As[*net.OpError]()},
//	})
//
// Give it to the consumers and function retries that use the dependency. One
// breaker may serve many.
package breaker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/circuit"
)

// Config describes a breaker. Only Errors is required.
type Config struct {
	// Errors are those that mean the dependency is down.
	Errors []errorpolicy.Matcher

	// Threshold is how many different messages or calls must fail with Errors,
	// with no success in between, to open the breaker. Default 5.
	Threshold int

	// Backoff spaces the probes while it is open. Default 1 s, doubling up to 30 s.
	Backoff errorpolicy.Backoff

	// Patience is how long it stays open before a probe's failure counts against
	// the message, if no other can be tried. So bad messages cannot hold it open
	// for ever. Default 10 minutes.
	Patience time.Duration
}

// Breaker is safe for concurrent use.
type Breaker circuit.Breaker

// New returns a closed breaker, or every mistake in cfg.
func New(cfg Config) (*Breaker, error) {
	cfg.Errors = slices.Clone(cfg.Errors)
	cfg.Threshold = cmp.Or(cfg.Threshold, 5)
	cfg.Patience = cmp.Or(cfg.Patience, 10*time.Minute)
	if cfg.Backoff == nil {
		cfg.Backoff = errorpolicy.Exponential(time.Second, 30*time.Second)
	}
	errs := []error{errorpolicy.CheckMatchers("Errors", cfg.Errors), errorpolicy.CheckBackoff(cfg.Backoff)}
	if len(cfg.Errors) == 0 {
		errs = append(errs, errors.New("no errors are named: set Errors"))
	}
	if cfg.Threshold < 0 || cfg.Patience < 0 {
		errs = append(errs, errors.New("neither Threshold nor Patience may be negative"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("breaker.Config: %w", err)
	}
	return (*Breaker)(circuit.New(circuit.Config(cfg))), nil
}

// State is a breaker at one moment. The zero value is closed.
type State struct {
	Open      bool
	Since     time.Time `json:",omitzero"`
	NextProbe time.Time `json:",omitzero"`
}

// State returns the breaker's state. A nil breaker is closed for ever.
func (b *Breaker) State() State { return State((*circuit.Breaker)(b).State()) }
