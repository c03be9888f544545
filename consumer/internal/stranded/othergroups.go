package stranded

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/wake"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/pace"
)

const (
	// gatherTime lets the copies of all partitions come in before a check.
	gatherTime = time.Second

	// restartTime is how long a group that was seen reading may be away before its
	// copies are reported.
	restartTime = 30 * time.Second

	// maxWatches bounds the memory, since anyone can write any group into a header.
	maxWatches = 256
)

// otherGroups checks that the copies which were passed over get handled by the
// groups that they are for. What it knows outlasts a rebalance.
type otherGroups struct {
	*client
	changed wake.Signal

	mu      sync.Mutex
	watches map[watchKey]*watch
}

type watchKey struct {
	group, topic string
	hasDueTime   bool
}

type watch struct {
	watchKey

	// Guarded by the mutex, and by partition.
	passed  map[int]broker.Span // passed over, and neither handled nor counted
	checked map[int]int64       // below this offset all is handled or counted

	// Owned by the goroutine that checks.
	nextCheck time.Time
	seenLive  bool
	awaySince time.Time
	warned    bool
}

func newOtherGroups(c *client) *otherGroups {
	return &otherGroups{client: c, changed: wake.New(), watches: make(map[watchKey]*watch)}
}

func (o *otherGroups) passedOver(at broker.Position, to moveheader.Address) {
	if !o.hasRoute(to) || len(to.Group) > math.MaxInt16 { // no group has so long a name
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.watchOf(watchKey{to.Group, at.Topic, !to.Due.IsZero()})
	if w == nil || at.Offset < w.checked[at.Partition] {
		return
	}
	span, known := w.passed[at.Partition]
	if !known {
		span = broker.Span{Partition: at.Partition, Start: at.Offset}
		o.changed.Send()
	}
	span.Start, span.End = min(span.Start, at.Offset), max(span.End, at.Offset+1)
	w.passed[at.Partition] = span
}

// watchOf returns nil if there is no room for another watch.
func (o *otherGroups) watchOf(key watchKey) *watch {
	if w := o.watches[key]; w != nil {
		return w
	}
	if len(o.watches) == maxWatches {
		maps.DeleteFunc(o.watches, func(_ watchKey, w *watch) bool { return len(w.passed) == 0 })
	}
	if len(o.watches) < maxWatches {
		o.watches[key] = &watch{watchKey: key, passed: make(map[int]broker.Span), checked: make(map[int]int64)}
	}
	return o.watches[key]
}

// open returns the watches that have something to check, and a copy of that.
func (o *otherGroups) open() map[*watch]map[int]broker.Span {
	o.mu.Lock()
	defer o.mu.Unlock()
	open := make(map[*watch]map[int]broker.Span)
	for _, w := range o.watches {
		if len(w.passed) > 0 {
			open[w] = maps.Clone(w.passed)
		}
	}
	return open
}

// markChecked ends the watch over a partition's offsets below end.
func (o *otherGroups) markChecked(w *watch, partition int, end int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w.checked[partition] = max(w.checked[partition], end)
	span := w.passed[partition]
	span.Start = max(span.Start, end)
	if w.passed[partition] = span; span.Start >= span.End {
		delete(w.passed, partition)
	}
}

func (o *otherGroups) run(ctx context.Context) {
	for limit := time.Duration(0); o.changed.Wait(ctx, limit) && pace.Sleep(ctx, gatherTime); {
		limit = 0
		for w, passed := range o.open() {
			if limit = pollInterval; !time.Now().Before(w.nextCheck) {
				o.check(ctx, w, passed)
			}
		}
	}
}

// checkNew checks the groups that have not been seen reading.
func (o *otherGroups) checkNew(ctx context.Context) {
	for w, passed := range o.open() {
		if !w.seenLive && ctx.Err() == nil {
			o.check(ctx, w, passed)
		}
	}
}

func (o *otherGroups) check(ctx context.Context, w *watch, passed map[int]broker.Span) {
	err := o.tryCheck(ctx, w, passed)
	w.nextCheck = time.Now().Add(pollInterval)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, broker.ErrNoTopic) {
		for partition := range passed {
			o.markChecked(w, partition, math.MaxInt64)
		}
	}
	// Every reader of a source meets other groups' redriven letters, so those get no warning.
	if err != nil && ctx.Err() == nil && w.hasDueTime && !w.warned {
		w.warned = true
		o.warn(w.topic, fmt.Errorf("retry copies for group %q were passed over, and it is not known whether that group will handle them; if this group replaces it, add it to FormerGroups: %w", w.group, err))
	}
}

func (o *otherGroups) tryCheck(ctx context.Context, w *watch, passed map[int]broker.Span) error {
	g, err := o.log.DescribeGroup(ctx, w.group)
	if err != nil {
		return err
	}
	commits := commitsIn(g, w.topic)
	handled := true
	for partition, span := range passed {
		o.markChecked(w, partition, commits[partition].Offset)
		handled = handled && commits[partition].Offset >= span.End
	}
	switch {
	case mayRead(g, w.topic):
		w.seenLive, w.awaySince = true, time.Time{}
		return nil
	case handled:
		return nil
	case w.awaySince.IsZero():
		w.awaySince = time.Now()
	}
	if w.seenLive && time.Since(w.awaySince) < restartTime {
		return nil
	}
	w.awaySince = time.Time{}
	return o.report(ctx, w, passed, commits)
}

// report counts the copies of a group that does not read their topic.
func (o *otherGroups) report(ctx context.Context, w *watch, passed map[int]broker.Span, commits commits) error {
	held, err := o.log.Spans(ctx, w.topic)
	if err != nil {
		return err
	}
	// A takeover starts at the group's commits, so all from there on is counted. Otherwise
	// only what was passed over is, since the topic may be large and the rest long finished.
	canTakeOver := w.hasDueTime && len(commits) > 0 && o.isRetryTopic(w.topic)
	wants := func(_ *broker.Message, to moveheader.Address) bool {
		return to.Group == w.group && to.Due.IsZero() != w.hasDueTime && o.hasRoute(to)
	}
	total, firsts := 0, []string(nil)
	for i, span := range held {
		if !canTakeOver {
			span.Start, span.End = max(span.Start, passed[span.Partition].Start), min(span.End, passed[span.Partition].End)
			held[i].End = passed[span.Partition].End
		}
		if !w.hasDueTime && len(commits) == 0 {
			continue // a new group meets the redriven letters of groups that are long gone
		}
		count, first, err := scan{topic: w.topic, span: span, commits: commits, wants: wants}.count(ctx, o.client)
		if err != nil {
			return err
		}
		if total += count; count > 0 {
			firsts = append(firsts, fmt.Sprintf("offset %d in partition %d", first, span.Partition))
		}
	}
	for _, span := range held {
		o.markChecked(w, span.Partition, span.End)
	}
	if total == 0 {
		return nil
	}
	remedy := fmt.Sprintf("add %q to FormerGroups", w.group)
	if !canTakeOver {
		remedy = fmt.Sprintf("stop group %q, set its offsets in this topic back to %s, and %s", o.Request.Group, strings.Join(firsts, ", "), remedy)
	}
	o.Stranded(w.topic, total, fmt.Errorf("%d copies in topic %q wait for group %q, which has no member that reads the topic; start that group again, or, if group %q replaces it, %s",
		total, w.topic, w.group, o.Request.Group, remedy))
	return nil
}
