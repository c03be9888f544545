package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

const fleetSize, fleetKeys, fleetPartitions = 3, 60, 6

var errBusy, errBug = errors.New("the gateway is busy"), errors.New("a bug of the new build")

// migration is a billing service in two builds, on kafka-go and on Mulligan.
type migration struct {
	commandScene
	orders, later, dead string
	old, next           *build

	charged tally
	buggy   atomic.Bool // the new build sticks on some keys, and puts some orders off for an hour
}

func declined(n int) bool { return n%97 == 0 }

func newMigration(t *testing.T) *migration {
	t.Helper()
	m := &migration{commandScene: newCommandScene(t)}
	m.orders, m.later, m.dead = m.topic("orders", fleetPartitions), m.topic("later", fleetPartitions), m.topic("dead", 1)
	m.old = m.readerBuild([]string{m.orders}, m.dead, m.charge)
	m.next = m.mulliganBuild(consumer.Config{
		Topics: []string{m.orders}, Order: consumer.ByKey, Handler: m.handle,
		OnError: errorpolicy.Chain(
			errorpolicy.Retry().ApplyTo(errorpolicy.Is(errBug)).Backoff(errorpolicy.Fixed(time.Hour)),
			errorpolicy.Retry().MaxFailedAttempts(1).Backoff(errorpolicy.Fixed(50*time.Millisecond)).Exclude(errorpolicy.Is(errBusy)),
			errorpolicy.MoveMessage(m.later).ApplyTo(errorpolicy.Is(errBusy)).RetryAfter(errorpolicy.Fixed(100*time.Millisecond)).OutOfOrder(),
			errorpolicy.MoveMessage(m.dead),
		),
	})
	return m
}

func (m *migration) charge(value []byte) error {
	if declined(numberOf(value)) {
		return errDeclined
	}
	m.charged.add(value)
	return nil
}

func (m *migration) handle(_ context.Context, order broker.Message) error {
	switch n := numberOf(order.Value); {
	case m.buggy.Load() && n%fleetKeys < fleetPartitions: // a key in each partition
		return errBug
	case m.buggy.Load() && n%29 == 0:
		return errorpolicy.After(time.Hour, errBusy)
	case n%13 == 0 && order.Attempt() == 1:
		return errBusy
	}
	return m.charge(order.Value)
}

// awaitLedgers waits until the commit of every partition carries a ledger.
func (m *migration) awaitLedgers() {
	m.t.Helper()
	await(m.t, func() error {
		commits, err := m.commits()
		for partition := range int32(fleetPartitions) {
			commit, _ := commits.Lookup(m.orders, partition)
			err = errors.Join(err, unless(commit.Metadata != "", "partition %d has no ledger", partition))
		}
		return err
	})
}

// awaitFreshCommits lets each Reader commit twice under traffic. After a rebalance
// one may still commit an offset of a partition that it has lost, which takes the
// new owner's commit back until the next message comes.
func (m *migration) awaitFreshCommits() {
	m.t.Helper()
	for range 2 {
		ends := m.ends(m.orders)
		await(m.t, func() error {
			commits, err := m.commits()
			for partition, end := range ends {
				commit, _ := commits.Lookup(m.orders, partition)
				err = errors.Join(err, unless(commit.At > end, "partition %d is at %d", partition, commit.At))
			}
			return err
		})
	}
}

// leftBehind returns the retry copies from the group's commits on, and those
// places as --at takes them.
func (m *migration) leftBehind() (numbers []int, places string) {
	m.t.Helper()
	commits, err := m.commits()
	require.NoError(m.t, err)
	var from []string
	for partition, commit := range commits[m.later] {
		from = append(from, fmt.Sprintf("%d/%d-", partition, commit.At))
	}
	for _, r := range m.read(m.later) {
		if r.Offset >= commits[m.later][r.Partition].At {
			numbers = append(numbers, numberOf(r.Value))
		}
	}
	return numbers, strings.Join(from, ",")
}

// The cures for what a rollback leaves in a retry topic, from docs/deploying.md.

func (m *migration) readRetryTopicToo(f *fleet) {
	both := m.readerBuild([]string{m.orders, m.later}, m.dead, m.charge)
	stop := both.start("reader-of-both")
	m.awaitNoLag(m.later)
	stop()
	m.awaitMembers(len(f.pods))
}

func (m *migration) redriveRetryTopic(*fleet) {
	_, places := m.leftBehind()
	m.dlq(m.later, "redrive", "--yes", "--group", m.group, "--at", places)
	m.awaitNoLag(m.orders)
}

func TestReadersAreReplacedOneAtATimeAndRolledBack(t *testing.T) {
	slow(t)
	program(t, "../cmd/mulligan") // while the test still runs alone
	t.Parallel()
	for leader, cure := range map[string]func(*migration, *fleet){
		"reader":   (*migration).readRetryTopicToo,
		"mulligan": (*migration).redriveRetryTopic,
	} {
		t.Run(leader+" leads", func(t *testing.T) {
			m := newMigration(t)
			lead := map[string]*build{m.old.name: m.old, m.next.name: m.next}[leader]
			f := m.fleet()
			stopTraffic := m.traffic(m.orders, fleetKeys, fleetPartitions)
			for range fleetSize {
				f.add(m.old)
			}

			f.roll(m.old, m.next, lead)
			forward := m.charged.numbers()
			m.buggy.Store(true)
			m.awaitLedgers()
			awaitCount(t, m.charged.count()+200, m.charged.count)
			f.roll(m.next, m.old, lead)
			m.awaitFreshCommits()
			total := stopTraffic()
			m.awaitNoLag(m.orders)

			// An order that Mulligan moved just before its partition went to a
			// Reader may have been charged by that Reader too.
			left, _ := m.leftBehind()
			require.NotEmpty(t, left)
			lost, _ := audit(total, m.charged.numbers(), m.readNumbers(m.dead), left)
			assert.Empty(t, lost, "neither charged, dead-lettered nor in the retry topic")
			cure(m, f)
			f.stop()

			letters := m.readNumbers(m.dead)
			lost, repeated := audit(total, m.charged.numbers(), letters)
			assert.Empty(t, lost)
			assert.Empty(t, slices.DeleteFunc(letters, declined), "dead letters that were not declined")
			_, repeatedForward := audit(total, forward)
			t.Logf("%d orders, %d lost; %d repeats, %d of them before the rollback; %d copies left in the retry topic; mixed generations by leader: %v",
				total, len(lost), len(repeated), len(repeatedForward), len(left), f.mixed)
		})
	}
}
