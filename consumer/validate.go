package consumer

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/ledger"
	"github.com/mulligan/mulligan/internal/pipelineerr"
)

// mistakes collects what is wrong with a Config, so that one run shows it all.
type mistakes []error

func (ms *mistakes) addIf(wrong bool, format string, args ...any) {
	if wrong {
		*ms = append(*ms, fmt.Errorf(format, args...))
	}
}

func (ms *mistakes) addLines(prefix string, err error) {
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			*ms = append(*ms, errors.New(prefix+strings.TrimSpace(line)))
		}
	}
}

func validate(cfg *Config, routes []*route, topics map[string]*topic, drainLimit time.Duration) error {
	var ms mistakes
	ms.addIf(strings.TrimSpace(cfg.Group) == "", "Group is empty")
	for _, former := range cfg.FormerGroups {
		ms.addIf(strings.TrimSpace(former) == "", "FormerGroups has an empty name")
		ms.addIf(former == cfg.Group, "FormerGroups has %q, which is the Group itself", former)
	}
	ms.addIf(cfg.Order < ByPartition || cfg.Order > Unordered, "Order is %d, which is no order", cfg.Order)
	ms.addIf(cfg.Concurrency < 0, "Concurrency is negative")
	ms.addIf(cfg.ExecutionTimeout < 0, "ExecutionTimeout is negative")
	ms.addIf(cfg.DrainTimeout < 0, "DrainTimeout is negative")
	ms.addIf(drainLimit > 0 && cfg.DrainTimeout >= drainLimit,
		"DrainTimeout (%v) must be shorter than the broker's session and rebalance timeouts (%v)", cfg.DrainTimeout, drainLimit)
	ms.addIf(cfg.CommitInterval < time.Millisecond, "CommitInterval (%v) is under 1ms", cfg.CommitInterval)
	ms.addIf(cfg.MaxBufferedBytes < 4<<10, "MaxBufferedBytes (%d) is under 4096", cfg.MaxBufferedBytes)

	ms.addIf(cfg.LedgerBytes < ledger.MinBytes || cfg.LedgerBytes > math.MaxInt16, "LedgerBytes (%d) is not between %d and %d", cfg.LedgerBytes, ledger.MinBytes, math.MaxInt16)
	ms.addIf(cfg.RateLimit < 0 || math.IsNaN(cfg.RateLimit), "RateLimit is %v", cfg.RateLimit)

	var seen []string
	for _, r := range routes {
		ms.addIf(len(r.Topics) == 0, "%sTopics is empty", r.label)
		ms.checkHandler(r)
		for _, topic := range r.Topics {
			ms.addIf(strings.TrimSpace(topic) == "", "%sTopics has an empty topic", r.label)
			ms.addIf(slices.Contains(seen, topic), "%sTopics has %q, which is listed already", r.label, topic)
			seen = append(seen, topic)
		}
		ms.addLines(r.label+"OnError: ", r.OnError.Validate())
		for _, step := range r.OnError.Steps() {
			ms.checkStep(r, &step, cfg.Order, topics)
		}
	}
	return errors.Join(ms...)
}

func (ms *mistakes) checkHandler(r *route) {
	b := &r.Batch
	ms.addIf(r.Handler == nil && b.Handler == nil, "%sHandler is nil", r.label)
	ms.addIf(pipelineerr.IsNotBuiltHandler(r.Handler), "%sHandler: %v", r.label, pipelineerr.ErrNotBuilt)
	ms.addIf(r.Handler != nil && b.Handler != nil, "%sHandler and Batch.Handler are both set", r.label)
	ms.addIf(r.Handler != nil && b.Handler == nil && !reflect.ValueOf(*b).IsZero(), "%sBatch has settings and no Handler", r.label)
	ms.addIf(b.MaxMessages < 0 || b.MaxBytes < 0 || b.MaxWait < 0, "%sBatch has a negative limit", r.label)
	ms.addLines(r.label, errorpolicy.CheckMatchers("Batch.RetryWhole", b.RetryWhole))
}

// checkStep finds the mistakes that depend on what the consumer reads.
func (ms *mistakes) checkStep(r *route, step *errorpolicy.Step, order Order, topics map[string]*topic) {
	at := fmt.Sprintf("%sOnError: %v", r.label, step)
	info := &r.steps[step.Number-1]
	ms.addIf(step.RetryTopic && info.outlet != own, "%s: the consumer reads its retry topics, so RetryAfter cannot go Via another broker", at)
	for i, n := range step.Notifications {
		ms.addIf(info.noteOutlets[i] == own && topics[n.Topic] != nil, "%s: publishes to %q, which this consumer reads", at, n.Topic)
	}
	ms.addIf(step.RetryTopic && order == ByKey && !step.OutOfOrder,
		"%s: RetryAfter lets later messages of a key overtake this one; use Retry to keep the order, or add OutOfOrder()", at)

	to := topics[step.Topic]
	if step.Action != errorpolicy.ActionMove || step.RetryTopic || !info.readBack {
		return
	}
	ms.addIf(step.Limit == 0,
		"%s: moves to %q, which this consumer reads, without end; add MaxFailedAttempts or RetryAfter", at, step.Topic)
	ms.addIf(to.source != nil && to.source != r && to.source.handsTo(r, topics, len(topics)),
		"%s: moves to %q, whose route moves messages back to this one", at, step.Topic)
}

// handsTo reports whether a message can get from r to target in a few moves.
// Each route counts afresh, so such a ring would have no limit.
func (r *route) handsTo(target *route, topics map[string]*topic, moves int) bool {
	return moves > 0 && slices.ContainsFunc(r.OnError.Steps(), func(step errorpolicy.Step) bool {
		to := topics[step.Topic]
		if !r.steps[step.Number-1].readBack || to.source == nil || to.source == r || step.RetryTopic {
			return false
		}
		return to.source == target || to.source.handsTo(target, topics, moves-1)
	})
}
