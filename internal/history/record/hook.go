package record

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/history"
)

// Notification is a Publish hook.
func Notification(_ context.Context, f errorpolicy.Failure) (*broker.Message, error) {
	about := *tagOf(f.Message)
	about.notification, about.native = true, nil
	return new(broker.Message{Key: f.Message.Key, Value: strconv.AppendInt(nil, int64(about.id), 10)}.WithNative(&about)), nil
}

// Filter returns agree with its panics noted.
func (r *Recorder) Filter(agree func(errorpolicy.Failure) bool) func(errorpolicy.Failure) bool {
	return func(f errorpolicy.Failure) bool {
		returned := false
		defer func() {
			if !returned {
				r.noteIfCondemned(f.Message, f.Err)
				r.Note(tagOf(f.Message).event(history.FilterPanicked))
			}
		}()
		agrees := agree(f)
		returned = true
		return agrees
	}
}

// PanickingMatcher returns a matcher for RetryWhole that matches nothing. For an error
// that a batch handler returned, it panics whenever now says so, and notes that.
func (r *Recorder) PanickingMatcher(now func() bool) errorpolicy.Matcher {
	return errorpolicy.Where("nothing", func(err error) bool {
		if whole, ok := errors.AsType[wholeError](err); ok && now() {
			r.Note(whole.first.event(history.MatcherPanicked))
			panic("a faulty matcher")
		}
		return false
	})
}

// Hook calls run, which is the body of a Publish hook or a Transform, and notes how
// that ends.
func (r *Recorder) Hook(f errorpolicy.Failure, run func() error) error {
	r.Note(tagOf(f.Message).event(history.HookBegan))
	end := tagOf(f.Message).event(history.HookReturned)
	end.Err = "it did not return"
	defer func() { r.Note(end) }()
	err := run()
	end.Err = text(err)
	return err
}

func (r *Recorder) noteIfCondemned(m broker.Message, err error) {
	if errors.Is(err, consumer.ErrCrashed) {
		r.Note(tagOf(m).event(history.Condemned))
	}
}

// ChainCrashed reports whether ev says that the chain's code has crashed the process.
// Only the text of its error tells that.
func ChainCrashed(ev consumer.Event) bool {
	return ev.Kind == consumer.HookFailed && strings.HasPrefix(ev.Err.Error(), "the process crashed")
}
