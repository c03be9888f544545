package errorpolicy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// rule holds the logic of all four policies. Its methods return a changed copy
// whose slices share no spare capacity with the original's.
type rule struct {
	step             Step
	applyTo, exclude matchers
	when             []func(Failure) bool
	backoff          Backoff
	mistakes         []string
}

func (r rule) asRule() rule { return r }

// madeAs returns r, or a mistake if r did not come from its constructor, which is
// what sets the action. The mistake is a Stop, so that it can lose nothing.
func (r rule) madeAs(action Action, typeName, constructor string) rule {
	if r.step.Action == action {
		return r
	}
	return rule{mistakes: []string{fmt.Sprintf("the policy is a zero %s; start from errorpolicy.%s", typeName, constructor)}}
}

func extend[S ~[]E, E any](s S, more ...E) S { return append(slices.Clip(s), more...) }

func (r rule) mistakeIf(wrong bool, mistake string) rule {
	if wrong {
		r.mistakes = extend(r.mistakes, mistake)
	}
	return r
}

func (r rule) check(err error) rule {
	if err != nil {
		r.mistakes = extend(r.mistakes, strings.Split(err.Error(), "\n")...)
	}
	return r
}

func (r rule) withApplyTo(ms matchers) rule {
	r.applyTo = extend(r.applyTo, ms...)
	return r.mistakeIf(len(ms) == 0, "ApplyTo has no matchers").check(CheckMatchers("ApplyTo", ms))
}

func (r rule) withExclude(ms matchers) rule {
	r.exclude = extend(r.exclude, ms...)
	return r.check(CheckMatchers("Exclude", ms))
}

func (r rule) withWhen(agree func(Failure) bool) rule {
	r.when, r.step.Conditional = extend(r.when, agree), true
	return r.mistakeIf(agree == nil, "ApplyWhen is given nil")
}

func (r rule) withPublish(topic string, build PublishFunc) rule {
	r.step.Notifications = extend(r.step.Notifications, Notification{Topic: topic, Build: build})
	return r.mistakeIf(strings.TrimSpace(topic) == "", "Publish has an empty topic").
		mistakeIf(build == nil, "Publish is given a nil hook")
}

func (r rule) withVia(b broker.Broker) rule {
	used := r.step.Action == ActionMove && r.step.Via == nil
	if used {
		r.step.Via = b
	}
	r.step.Notifications = slices.Clone(r.step.Notifications)
	for i, n := range r.step.Notifications {
		if n.Via == nil {
			r.step.Notifications[i].Via, used = b, true
		}
	}
	return r.mistakeIf(b == nil, "Via is given nil").mistakeIf(!used, "Via follows no move or Publish that it could apply to")
}

func (r rule) withLimit(n int) rule {
	r.step.Limit = n
	return r.mistakeIf(n < 1, fmt.Sprintf("MaxFailedAttempts(%d) is under 1", n))
}

func (r rule) withBackoff(b Backoff) rule {
	r.backoff = b
	return r.check(CheckBackoff(b))
}

func (r rule) withTransform(change TransformFunc) rule {
	r.step.Transforms = extend(r.step.Transforms, change)
	return r.mistakeIf(change == nil, "Transform is given nil")
}

func (r *rule) retries() bool { return r.step.Action == ActionRetry || r.step.RetryTopic }

func (r *rule) inPlaceWait() time.Duration {
	within := cmp.Or(r.step.Within, math.MaxInt64)
	switch {
	case r.step.Action != ActionRetry && r.step.Action != ActionHold:
		return 0
	case r.step.Action == ActionHold, r.step.Limit == 0:
		return within
	}
	return min(within, totalWait(r.backoff, r.step.Limit))
}

// acceptsAll reports whether no failure can get past r. One that is held can,
// when an operator releases it.
func (r *rule) acceptsAll() bool {
	return !r.retries() && r.step.Action != ActionHold && r.step.Limit == 0 && len(r.applyTo)+len(r.exclude)+len(r.when) == 0 && len(r.mistakes) == 0
}

// refusal is why a policy did not accept a failure.
type refusal uint8

const (
	accepted refusal = iota
	spent
	unrecoverable
	excluded
	unmatched
	disagreed
	otherStep
	outOfTime
	released
)

var refusalText = [...]string{
	spent:         "its attempts are spent",
	unrecoverable: "the error is unrecoverable",
	excluded:      "Exclude matches the error",
	unmatched:     "ApplyTo does not match the error",
	disagreed:     "ApplyWhen disagrees",
	otherStep:     "it does not accept the error of each step of the pipeline",
	outOfTime:     "its time is spent",
	released:      "it was passed over",
}

// declines judges a failure of a message to which r has applied count times.
func (r *rule) declines(f *Failure, count int) refusal {
	switch {
	case r.step.Limit > 0 && count >= r.step.Limit:
		return spent
	case r.retries() && IsUnrecoverable(f.Err):
		return unrecoverable
	}
	why := r.filter(f)
	if why == accepted && r.step.Action == ActionSkip && r.declinesAStep(*f) {
		return otherStep
	}
	return why
}

// declinesAStep reports whether f has the error of a pipeline's step that r's
// filters do not accept by itself. A Skip would drop that step's work too.
func (r *rule) declinesAStep(f Failure) bool {
	return anyInTree(f.Err, func(err error) bool {
		for _, step := range stepErrors(err) {
			alone := f
			if alone.Err = step; r.filter(&alone) != accepted || r.declinesAStep(alone) {
				return true
			}
		}
		return false
	})
}

// filter applies Exclude, ApplyTo and ApplyWhen.
func (r *rule) filter(f *Failure) refusal {
	switch {
	case r.exclude.match(f.Err):
		return excluded
	case len(r.applyTo) > 0 && !r.applyTo.match(f.Err):
		return unmatched
	}
	for _, agree := range r.when {
		if !agree(*f) {
			return disagreed
		}
	}
	return accepted
}

// String describes the policy in plain words.
func (r rule) String() string {
	var b strings.Builder
	b.WriteString([...]string{"stop", "retry", fmt.Sprintf("move to %q", r.step.Topic), "skip", "hold its lane"}[r.step.Action])
	b.WriteString(describeVia(r.step.Via))
	switch {
	case r.step.Limit == 1:
		b.WriteString(" once")
	case r.step.Limit > 1:
		fmt.Fprintf(&b, " up to %d times", r.step.Limit)
	case r.retries() && r.step.Within == 0:
		b.WriteString(" without limit")
	}
	if r.step.Within > 0 {
		fmt.Fprintf(&b, " for at most %v", r.step.Within)
	}
	if len(r.applyTo) > 0 {
		fmt.Fprintf(&b, " on %v", r.applyTo)
	}
	if len(r.exclude) > 0 {
		fmt.Fprintf(&b, ", except on %v", r.exclude)
	}
	if len(r.when) > 0 {
		b.WriteString(", if ApplyWhen agrees")
	}
	if r.step.DeadLetter {
		b.WriteString(", as a dead letter")
	}
	if len(r.step.Transforms) > 0 {
		b.WriteString(", transformed")
	}
	if r.step.RetryTopic {
		fmt.Fprintf(&b, ", to be handled after %s", describeBackoff(r.backoff))
	} else if r.step.Action == ActionRetry {
		fmt.Fprintf(&b, ", waiting %s", describeBackoff(r.backoff))
	}
	for _, n := range r.step.Notifications {
		fmt.Fprintf(&b, ", and publish to %q%s", n.Topic, describeVia(n.Via))
	}
	return b.String()
}

func describeVia(b broker.Broker) string {
	if b == nil {
		return ""
	}
	return " via " + b.System()
}
