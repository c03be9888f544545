package record

import (
	"context"
	"errors"
	"runtime"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/history"
)

// Handler returns the handler of the route with this index. It notes each call of
// handle, and turns its result into an error, a panic or runtime.Goexit.
func (r *Recorder) Handler(route int, handle func(context.Context, broker.Message) history.Failure) consumer.Handler {
	return func(ctx context.Context, m broker.Message) error {
		events := r.begin(route, m)
		f := handle(ctx, m)
		if events[0].Outcome = history.Done; f.Class != 0 {
			events[0].Outcome, events[0].Failure = history.Failed, f
		}
		r.end(ctx, events)
		return raise(f)
	}
}

// BatchResult is how a call of a batch handler ends. The zero value is success.
type BatchResult struct {
	Whole history.Failure // names no message

	// Failed is by index in the batch, and has no Panic or Goexit.
	Failed     map[int]history.Failure
	OthersDone bool
}

// BatchHandler is Handler for batches.
func (r *Recorder) BatchHandler(route int, handle func(context.Context, []broker.Message) BatchResult) consumer.BatchHandler {
	return func(ctx context.Context, messages []broker.Message) error {
		events := r.begin(route, messages...)
		result := handle(ctx, messages)
		othersDone := result.OthersDone || len(result.Failed) == 0
		var failures consumer.Failures
		for i, m := range messages {
			switch ev, f := &events[i], result.Failed[i]; {
			case result.Whole.Class != 0:
				ev.Outcome, ev.Failure = history.FailedWhole, result.Whole
			case f.Class != 0:
				ev.Outcome, ev.Failure = history.Failed, f
				failures.Add(m, raise(f))
			case othersDone:
				ev.Outcome = history.Done
			default:
				ev.Outcome = history.NotDone
			}
		}
		r.end(ctx, events)
		switch {
		case result.Whole.Class != 0:
			return wholeError{raise(result.Whole), tagOf(messages[0])}
		case othersDone:
			return failures.OthersDone()
		}
		return failures.NothingDone()
	}
}

// wholeError is the failure of a whole batch.
type wholeError struct {
	error
	first *tag
}

func (e wholeError) Unwrap() error { return e.error }

func (r *Recorder) begin(route int, messages ...broker.Message) []history.Event {
	call := int(r.calls.Add(1))
	events := make([]history.Event, len(messages))
	for i, m := range messages {
		events[i] = tagOf(m).event(history.Began)
		events[i].Call, events[i].Route, events[i].Attempt = call, route, m.Attempt()
	}
	events[0].Size = len(messages)
	r.Note(events...)
	return events
}

func (r *Recorder) end(ctx context.Context, events []history.Event) {
	late := errors.Is(ctx.Err(), context.DeadlineExceeded)
	for i := range events {
		ev := &events[i]
		ev.Kind = history.Returned
		if late && ev.Failure.Class&^(history.Panic|history.Goexit) != 0 {
			ev.Failure.Class |= history.Late
		}
	}
	r.Note(events...)
}

func raise(f history.Failure) error {
	var err error = f.Class
	switch {
	case f.Class == 0:
		return nil
	case f.Class == history.Panic:
		panic(err)
	case f.Class == history.Goexit:
		runtime.Goexit()
	case f.Unrecoverable:
		return errorpolicy.Unrecoverable(err)
	case f.Throttled:
		return errorpolicy.Throttled(f.Wait, err)
	}
	return errorpolicy.After(f.Wait, err)
}
