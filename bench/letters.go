package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
)

// failures are the causes of the dead letters, with each one's share in percent.
// An error has a number and an id of its own.
var failures = []struct {
	share           int
	errorType, text string
}{
	{40, "*net.OpError", `charge order %[1]d: Post "https://payments.example/v2/charges/%[2]s": dial tcp 10.4.%[3]d.17:443: connect: connection refused`},
	{20, "context.deadlineExceededError", "reserve stock for order %[1]d (request %[2]s): context deadline exceeded after %[3]dms"},
	{12, "*pgconn.PgError", `save invoice %[1]d: ERROR: duplicate key value violates unique constraint "invoices_pkey" (SQLSTATE 23505)`},
	{9, "*billing.DeclinedError", "card ending in %04[3]d of customer %[2]s was declined: insufficient funds"},
	{6, "*json.SyntaxError", "decode order %[1]d: invalid character '<' looking for beginning of value"},
	{5, "*api.StatusError", "tax service answered 503 Service Unavailable for order %[1]d; retry after %[3]d s"},
	{3, "*errors.errorString", "customer %[2]s not found"},
	{2, "*errorpolicy.PanicError", "panic: runtime error: index out of range [%[3]d] with length %[3]d"},
	{2, "*billing.ValidationError", "order %[1]d: the total of %[3]d.99 does not match its lines"},
	{1, "*pgconn.PgError", "update the balance of %[2]s: ERROR: deadlock detected (SQLSTATE 40P01)"},
}

var panicStack = "goroutine 81 [running]:\n" +
	strings.Repeat("example.com/billing/invoice.(*Builder).addLine(0xc000412000, {0xc0001a2000, 0x3})\n\t/src/invoice/builder.go:118 +0x1d4\n", 12)

// asDeadLetter returns a function that gives each record the headers with which
// Mulligan would have moved it from origin to topic, a millisecond after the last.
func asDeadLetter(origin, topic string) func(*kgo.Record) {
	random, failed := rand.New(rand.NewPCG(1, 2)), time.Now().UTC().Add(-time.Hour)
	stamp := func(before time.Duration) string { return failed.Add(-before).Format("2006-01-02T15:04:05.000Z") }
	return func(r *kgo.Record) {
		kind := 0
		for lot := random.IntN(100); lot >= failures[kind].share; kind++ {
			lot -= failures[kind].share
		}
		id := fmt.Sprintf("%08x-%04x-4%03x-a%03x-%012x", random.Uint32(), random.IntN(1<<16), random.IntN(1<<12), random.IntN(1<<12), random.Int64N(1<<48))
		_, offset := positionOf(r)
		failed = failed.Add(time.Millisecond)
		add := func(key, value string) {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
		}
		add(broker.HeaderMessageID, id)
		add(broker.HeaderFailedAttempts, "3")
		add(broker.HeaderFailureReason, fmt.Sprintf(failures[kind].text, random.IntN(1e8), id, random.IntN(250)))
		add(broker.HeaderFailureType, failures[kind].errorType)
		if strings.HasPrefix(failures[kind].text, "panic") {
			add(broker.HeaderFailureStack, panicStack)
		}
		add(broker.HeaderFailurePolicy, "step 2 (MoveMessage)")
		add(broker.HeaderFirstFailureTime, stamp(3*time.Second))
		add(broker.HeaderFailureTime, stamp(0))
		add(broker.HeaderSourceTopic, origin)
		add(broker.HeaderSourcePartition, strconv.Itoa(int(r.Partition)))
		add(broker.HeaderSourceOffset, strconv.FormatInt(offset, 10))
		add(broker.HeaderSourceTimestamp, stamp(4*time.Second))
		add(broker.HeaderSourceGroup, "billing")
		add(broker.HeaderMovedTo, topic)
		add(broker.HeaderMovedChecksum, fmt.Sprintf("%016x", broker.Message{Key: r.Key, Value: r.Value}.Checksum()))
		add(broker.HeaderPolicyAttempts, "5b21ffae:2,1")
	}
}
