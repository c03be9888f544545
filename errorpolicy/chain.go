package errorpolicy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
)

// Policy is one of [Retry], [MoveMessage], [Skip] and [Stop].
type Policy interface {
	fmt.Stringer
	asRule() rule
}

// ErrorPolicyChain is an ordered list of policies. The zero value has none, and
// stops at the first failure.
type ErrorPolicyChain struct { //nolint:revive // the name is part of the API
	rules []rule
}

// Chain returns the chain of these policies. Mistakes in it are reported by
// [ErrorPolicyChain.Validate], which a consumer calls before it starts.
func Chain(policies ...Policy) ErrorPolicyChain {
	rules := make([]rule, len(policies))
	for i, p := range policies {
		r := ruleOf(p)
		r.step.Number, r.step.InPlaceWait = i+1, r.inPlaceWait()
		if r.step.RetryTopic {
			r.step.LongestWait = longestWait(r.backoff, cmp.Or(r.step.Limit, math.MaxInt))
			r = r.mistakeIf(r.step.DeadLetter, "DeadLetter and RetryAfter are both set; a retry copy is for one group")
		}
		rules[i] = r
	}
	return ErrorPolicyChain{rules}
}

func ruleOf(p Policy) rule {
	if p == nil {
		return rule{mistakes: []string{"the policy is nil"}}
	}
	if v := reflect.ValueOf(p); v.Kind() == reflect.Pointer && v.IsNil() {
		return rule{mistakes: []string{fmt.Sprintf("the policy is a nil %T", p)}}
	}
	return p.asRule()
}

// Steps returns a copy of the chain's steps, in order.
func (c ErrorPolicyChain) Steps() []Step {
	steps := make([]Step, len(c.rules))
	for i := range c.rules {
		steps[i] = c.rules[i].step.clone()
	}
	return steps
}

// Validate returns every mistake in the chain, by step number, or nil.
func (c ErrorPolicyChain) Validate() error {
	var errs []error
	var last *Step // the first step that accepts every failure
	for i := range c.rules {
		r := &c.rules[i]
		for _, mistake := range r.mistakes {
			errs = append(errs, fmt.Errorf("%v: %s", &r.step, mistake))
		}
		if last != nil {
			errs = append(errs, fmt.Errorf("%v: unreachable, since %v accepts every failure", &r.step, last))
		} else if r.acceptsAll() {
			last = &r.step
		}
	}
	return errors.Join(errs...)
}

// String describes the chain in plain words, a line for each step.
func (c ErrorPolicyChain) String() string {
	var b strings.Builder
	for i := range c.rules {
		r := &c.rules[i]
		fmt.Fprintf(&b, "%d. %v", r.step.Number, r)
		if r.acceptsAll() && i == len(c.rules)-1 {
			return b.String()
		}
		b.WriteByte('\n')
	}
	return b.String() + "otherwise stop"
}
