package console

import (
	"context"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

// choice chooses letters in a way that a [deadletter.Filter] cannot.
type choice func(*deadletter.Letter) bool

// resolve gives a plan the places of the letters that it could not find by itself:
// those that only chooses, unless that is nil, and those whose masked text f means.
func (c *Console) resolve(ctx context.Context, f deadletter.Filter, only choice, progress deadletter.Progress) (deadletter.Filter, error) {
	text, rest := splitSearch(f)
	if only == nil && text == (search{}) && (c.cfg.Mask == nil || f.Causes == nil) {
		return f, nil
	}
	shown, places := text.filter(), []broker.Span{{}} // with no span at all, a filter chooses everything
	shown.Causes, rest.Causes = f.Causes, nil
	err := c.cfg.Topic.Scan(ctx, rest, progress, func(l *deadletter.Letter) error {
		if only != nil && !only(l) || !shown.Match(c.masked(l)) {
			return nil
		}
		if m, last := &l.Message, &places[len(places)-1]; last.Partition == m.Partition && last.End == m.Offset {
			last.End++
		} else {
			places = append(places, broker.Span{Partition: m.Partition, Start: m.Offset, End: m.Offset + 1})
		}
		return nil
	})
	rest.At = places
	return rest, err
}

// outcome is what came of running a plan.
type outcome struct {
	Result    deadletter.Result
	dismissed choice // among the plan's letters; nil if there are none, or they are unknown
}

// Undoable reports whether it is known to have dismissed letters.
func (o outcome) Undoable() bool { return o.dismissed != nil }

// carryOut compares the journal before and after a dismissal, since its plan also
// has the letters that it skipped or never reached, which others may dismiss.
func (c *Console) carryOut(ctx context.Context, plan *deadletter.Plan, by string, progress deadletter.Progress) (o outcome, err error) {
	if plan.Request.Action != deadletter.Dismiss {
		o.Result, err = plan.Run(ctx, by, progress)
		return o, err
	}
	before, err := c.cfg.Topic.Journal(ctx)
	if err != nil {
		return o, err
	}
	if o.Result, err = plan.Run(ctx, by, progress); o.Result.Done == 0 {
		return o, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, letterWait) // a cancelled dismissal can be undone too
	defer cancel()
	if after, err := c.cfg.Topic.Journal(ctx); err == nil {
		o.dismissed = func(l *deadletter.Letter) bool {
			at, stamp := l.Message.Position(), l.Message.Time
			return before.State(at, stamp) == deadletter.Open && after.State(at, stamp) == deadletter.Dismissed
		}
	}
	return o, err
}
