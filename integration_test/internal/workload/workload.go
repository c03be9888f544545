// Package workload is what the fault campaign's consumers do: how each message
// fails, and the chain that takes it, once for the engine and once for the checker.
package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

// Topics are named after the source.
type Topics struct{ Source, Retry, Dead, Notices string }

// TopicsOf returns the topics that go with a source.
func TopicsOf(source string) Topics {
	return Topics{source, source + ".retry", source + ".dead", source + ".notices"}
}

// Concurrency is that of each consumer.
const Concurrency = 64

const (
	retries   = 2
	retryWait = 20 * time.Millisecond
	laterWait = 500 * time.Millisecond
)

// Chain is the consumers' chain.
func (t Topics) Chain() errorpolicy.ErrorPolicyChain {
	return errorpolicy.Chain(
		errorpolicy.Retry().ApplyTo(errorpolicy.Is(history.A)).MaxFailedAttempts(retries).Backoff(errorpolicy.Fixed(retryWait)),
		errorpolicy.MoveMessage(t.Retry).MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(laterWait)).OutOfOrder(),
		errorpolicy.MoveMessage(t.Dead).Publish(t.Notices, record.Notification),
	)
}

// Route is Chain as the checker reads it.
func (t Topics) Route() history.Route {
	return history.Route{Topics: []string{t.Source}, Chain: []history.Step{
		{Action: history.Retry, ApplyTo: history.A, Limit: retries, Wait: retryWait},
		{Action: history.MoveToRetry, Topic: t.Retry, Limit: 1, Wait: laterWait},
		{Action: history.Move, Topic: t.Dead, Publish: []string{t.Notices}},
	}}
}

// Message is how the handler treats one message. It follows from the message's
// number alone, so where each must end is known without the history.
type Message struct {
	work    time.Duration
	failure history.Failure
	fails   int // attempts, unless Lasting

	Lasting bool // it ends as a dead letter, with a notification
	Delayed bool // it passes through the retry topic
}

// Of returns the message with this number.
func Of(id int) Message {
	var random rand.PCG
	random.Seed(uint64(id), 0)
	m := Message{failure: history.Failure{Class: history.A}}
	switch n := random.Uint64() % 10_000; {
	case n < 200:
		m.fails = 1
	case n < 250:
		m.fails, m.Delayed = retries+1, true
	case n < 270:
		m.Lasting, m.Delayed = true, true
	case n < 280:
		m.Lasting, m.failure.Unrecoverable = true, true
	case n < 282:
		m.Lasting, m.Delayed, m.failure.Class = true, true, history.Panic
	}
	// Slow calls leave gaps below finished messages, for a fault to find.
	switch n := random.Uint64() % 2000; {
	case n == 0:
		m.work = 200 * time.Millisecond
	case n < 200:
		m.work = time.Millisecond
	}
	return m
}

// Handle is the consumers' handler.
func Handle(_ context.Context, delivered broker.Message) history.Failure {
	m := Of(record.ID(delivered))
	time.Sleep(m.work)
	if m.Lasting || delivered.Attempt() <= m.fails {
		return m.failure
	}
	return history.Failure{}
}
