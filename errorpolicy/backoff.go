package errorpolicy

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Backoff says how long to wait. It must be safe for concurrent use.
type Backoff interface {
	// Wait returns the wait for the nth time, from 1, that a policy applies to
	// one message. Zero or less does not wait.
	Wait(n int) time.Duration
}

// BackoffFunc makes a function a [Backoff].
type BackoffFunc func(n int) time.Duration

// Wait returns f(n).
func (f BackoffFunc) Wait(n int) time.Duration { return f(n) }

// Fixed waits d every time.
func Fixed(d time.Duration) Backoff { return fixed(d) }

// Linear waits step, then twice that, then three times, up to limit.
func Linear(step, limit time.Duration) Backoff { return linear{step, limit} }

// Exponential doubles from first up to limit, and draws each wait from the
// upper half of that, so that messages which failed together do not return
// together. Exponential(time.Second, time.Minute) waits 0.5 to 1 s, then 1 to
// 2 s, and in the end 30 to 60 s.
func Exponential(first, limit time.Duration) Backoff { return exponential{first, limit, rand.Int64N} }

// Seeded returns b with its random draws repeatable from seed. A backoff that
// draws nothing comes back as it is.
func Seeded(b Backoff, seed uint64) Backoff {
	e, ok := b.(exponential)
	if !ok {
		return b
	}
	var mu sync.Mutex
	source := rand.New(rand.NewPCG(seed, 0))
	e.draw = func(n int64) int64 {
		mu.Lock()
		defer mu.Unlock()
		return source.Int64N(n)
	}
	return e
}

var defaultBackoff = Exponential(100*time.Millisecond, 30*time.Second)

type fixed time.Duration

func (b fixed) Wait(int) time.Duration { return time.Duration(b) }
func (b fixed) String() string         { return time.Duration(b).String() }

type linear struct{ step, limit time.Duration }

func (b linear) Wait(n int) time.Duration {
	n = max(n, 1)
	if b.step > b.limit/time.Duration(n) {
		return b.limit
	}
	return b.step * time.Duration(n)
}

func (b linear) String() string { return fmt.Sprintf("%v more each time, up to %v", b.step, b.limit) }

type exponential struct {
	first, limit time.Duration
	draw         func(n int64) int64
}

func (b exponential) Wait(n int) time.Duration {
	top := b.ceiling(n)
	if top <= 0 {
		return 0
	}
	return top - time.Duration(b.draw(int64(top/2)+1))
}

func (b exponential) ceiling(n int) time.Duration {
	doublings := max(n, 1) - 1
	if b.first > b.limit>>doublings {
		return b.limit
	}
	return b.first << doublings
}

func (b exponential) String() string { return fmt.Sprintf("%v, doubling up to %v", b.first, b.limit) }

// CheckBackoff returns what is wrong with b, or nil.
func CheckBackoff(b Backoff) error {
	growing := func(name string, first, limit time.Duration) error {
		if first <= 0 || limit < first {
			return fmt.Errorf("%s(%v, %v) needs a first wait above 0 and a limit no lower", name, first, limit)
		}
		return nil
	}
	if f, ok := b.(BackoffFunc); b == nil || ok && f == nil {
		return errors.New("the backoff is nil")
	}
	switch b := b.(type) {
	case fixed:
		if b < 0 {
			return fmt.Errorf("the backoff Fixed(%v) is negative", b)
		}
	case linear:
		return growing("Linear", b.step, b.limit)
	case exponential:
		return growing("Exponential", b.first, b.limit)
	}
	return nil
}

// longestWait returns the most that b waits in its first n turns. It calls no
// backoff of the user's, which may keep state: that one counts as zero.
func longestWait(b Backoff, n int) time.Duration {
	switch b := b.(type) {
	case exponential:
		return b.ceiling(n)
	case fixed, linear:
		return b.Wait(n)
	}
	return 0
}

// totalWait returns no less than what b waits in its first n turns together. A backoff
// of the user's may wait for ever.
func totalWait(b Backoff, n int) time.Duration {
	switch b.(type) {
	case fixed, linear, exponential:
	default:
		return math.MaxInt64
	}
	const summed = 1000 // each later turn counts as much as the last
	total := float64(max(0, n-summed)) * float64(longestWait(b, n))
	for turn := range min(n, summed) {
		total += float64(longestWait(b, turn+1))
	}
	if total >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(total)
}

func describeBackoff(b Backoff) string {
	if s, ok := b.(fmt.Stringer); ok {
		return s.String()
	}
	return "a custom backoff"
}
