package queue

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

var claim = []broker.Claim{{Topic: "T"}}

func TestEachDeliveryIsAcknowledgedOnceAndAPrefixPassesNothing(t *testing.T) {
	for seed := range uint64(200) {
		random, inOrder := rand.New(rand.NewPCG(seed, 0)), seed%2 == 0
		in := newInbox(claim, Protocol[int]{InOrder: inOrder})
		var open []int
		settled, acked, pushed := make(map[int]bool), make(map[int]bool), 0
		for step := 0; step < 1000 || len(open) > 0; step++ {
			if step < 1000 && (len(open) == 0 || random.IntN(2) == 0) {
				in.Push(0, broker.Message{}, pushed)
				open, pushed = append(open, pushed), pushed+1
				continue
			}
			i := max(random.IntN(len(open)), random.IntN(len(open))) // the oldest tend to stay
			in.settle(0, int64(open[i]))
			in.settle(0, int64(open[i]))
			settled[open[i]] = true
			open = slices.Delete(open, i, i+1)
			if random.IntN(3) > 0 && len(open) > 0 {
				continue
			}
			prefix, beyond := in.take(0, nil, nil)
			require.True(t, slices.IsSorted(prefix) && (len(prefix) == 0 || len(open) == 0 || slices.Max(prefix) < open[0]), "seed %d", seed)
			require.False(t, inOrder && len(beyond) > 0, "seed %d", seed)
			for _, tag := range slices.Concat(prefix, beyond) {
				require.True(t, settled[tag] && !acked[tag], "seed %d, tag %d", seed, tag)
				acked[tag] = true
			}
		}
		assert.Len(t, acked, pushed, "seed %d", seed)
	}
}

func TestAStuckMessageKeepsNothingOfThoseThatPassIt(t *testing.T) {
	in := newInbox(claim, Protocol[int]{})
	in.Push(0, broker.Message{}, 0)
	for i := 1; i < 100_000; i++ {
		in.Push(0, broker.Message{}, i)
		in.settle(0, int64(i))
		in.take(0, nil, nil)
	}
	assert.Less(t, len(in.trays[0].items), 100)
}

type deadLink struct{}

func (deadLink) Ack(int, []int, []int) error { return nil }
func (deadLink) Sync(context.Context) error  { return nil }
func (deadLink) Close(context.Context) error { return nil }

func TestALinkThatKeepsDroppingIsPacedAndAFinalErrorEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, connects, notices := time.Now(), 0, 0
		sub, err := Subscribe(t.Context(), broker.Request{Topics: []string{"T"}, Notify: func(broker.Notice) { notices++ }}, Protocol[int]{
			Connect: func(_ context.Context, in *Inbox[int]) (Link[int], error) {
				if connects++; time.Since(start) < time.Minute {
					in.Fail(errors.New("dropped"))
				} else {
					in.Fail(Final(assert.AnError))
				}
				return deadLink{}, nil
			},
		})
		require.NoError(t, err)
		for cause := broker.ErrRevoked; errors.Is(cause, broker.ErrRevoked); err = cause {
			s, err := sub.Join(t.Context())
			require.NoError(t, err)
			<-s.Context().Done()
			cause = context.Cause(s.Context())
		}
		assert.ErrorIs(t, err, assert.AnError)
		assert.Less(t, connects, 60)
		assert.Equal(t, connects-1, notices)
		assert.NoError(t, sub.Close(t.Context()))
	})
}

// touchy hangs up on a large message, and so loses the answers to those before it.
type touchy struct{ stored *[]string }

func (touchy) Close() {}

func (p touchy) Publish(_ context.Context, messages []broker.Message, errs []error) {
	for _, m := range messages {
		if m.Size() <= 10_000 {
			*p.stored = append(*p.stored, strings.TrimSpace(string(m.Value)))
			continue
		}
		for i := range errs {
			errs[i] = errors.New("hung up")
		}
		if len(messages) == 1 {
			errs[0] = broker.ErrTooLarge
		}
		return
	}
}

type writerOf struct {
	broker.Broker
	dial Dial
}

func (b writerOf) NewWriter(notify func(broker.Notice)) broker.Writer {
	return NewWriter("test", b.dial, notify)
}

func TestALargeMessageRepeatsNoNeighbour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stored []string
		var messages []broker.Message
		for i, size := range []int{1, 8000, 1, 20_000, 8000, 1} {
			messages = append(messages, broker.Message{Value: fmt.Appendf(nil, "%*d", size, i)})
		}
		err := broker.Send(t.Context(), writerOf{dial: func(context.Context, string) (Publisher, error) {
			time.Sleep(time.Second)
			return touchy{&stored}, nil
		}}, messages...)
		assert.ErrorIs(t, err, broker.ErrTooLarge)
		assert.Equal(t, []string{"0", "1", "2", "4", "5"}, stored)
	})
}
