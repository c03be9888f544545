package errorpolicy

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mulligan/mulligan/internal/pipelineerr"
)

// Decision is a chain's answer to one failure.
type Decision struct {
	// Step is the chain's own, and read-only, in the result of Decide. In a
	// consumer's event it is a copy.
	*Step

	// Count is how often the step has now applied to the message, from 1.
	Count int

	// Wait is the time until a retry, or until a retry topic's copy is due.
	Wait time.Duration

	chain    []rule
	declined [explained]refusal
}

// Clone returns a decision that may be changed with no effect on the chain.
func (d Decision) Clone() Decision {
	if d.Step != nil {
		d.Step = new(d.clone())
	}
	return d
}

// explained is how many steps a decision remembers its reasons for, so that
// deciding allocates nothing.
const explained = 32

// Decide returns what to do about f. counts[i] is how often step i+1 has
// applied to this message before; missing counts are zero. The chain must be
// valid.
func (c ErrorPolicyChain) Decide(f Failure, counts []int) Decision {
	return c.DecideAfter(0, f, counts)
}

// DecideAfter is Decide among the steps after the one with this number.
func (c ErrorPolicyChain) DecideAfter(number int, f Failure, counts []int) Decision {
	d := Decision{Step: &endOfChain, Count: 1, chain: c.rules}
	if errors.Is(f.Err, pipelineerr.ErrNotBuilt) {
		return d // every message would fail this way
	}
	for i := range c.rules {
		r, count := &c.rules[i], 0
		if i < len(counts) {
			count = counts[i]
		}
		why, wait := released, time.Duration(0)
		if i >= number {
			why = r.declines(&f, count)
		}
		if why == accepted && r.retries() {
			if wait, _ = WaitOf(f.Err); wait == 0 {
				wait = max(0, r.backoff.Wait(count+1))
			}
			if r.step.Within > 0 && wait > r.step.Within-f.Elapsed {
				why = outOfTime
			}
		}
		if why == accepted {
			d.Step, d.Count, d.Wait = &r.step, count+1, wait
			break
		}
		if i < explained {
			d.declined[i] = why
		}
	}
	return d
}

var endOfChain = Step{Action: ActionStop}

// Explain says why each earlier step declined, and what was decided.
func (d Decision) Explain() string {
	var parts []string
	for i := range min(len(d.chain), explained) {
		if why := d.declined[i]; why != accepted {
			parts = append(parts, fmt.Sprintf("%v declined: %s", &d.chain[i].step, refusalText[why]))
		}
	}
	if d.Step == nil || d.Number == 0 {
		return strings.Join(append(parts, "no policy accepts the failure"), "; ")
	}
	return strings.Join(append(parts, fmt.Sprintf("%v applies", d.Step)), "; ")
}
