package errorpolicy

import "time"

// After marks an error with the wait that it calls for, as HTTP's Retry-After
// does. The chain decides as usual, and d takes the place of the backoff of a
// Retry or a RetryAfter. With d of zero or less the backoff stands. Nil stays
// nil.
func After(d time.Duration, err error) error {
	if err == nil || d <= 0 {
		return err
	}
	return &waitError{err, d, false}
}

// Throttled marks an error that says to slow down, as HTTP's 429 does. The whole
// consumer starts no call for d, or for a second if d is zero or less, and then
// tries the message again. The chain does not hear of it and no attempt is
// spent. A function retry waits for d, and spends no attempt either. Nil stays nil.
func Throttled(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	if d <= 0 {
		d = time.Second
	}
	return &waitError{err, d, true}
}

// WaitOf returns the wait that err has from [After] or [Throttled], and whether
// it was the latter. An [Unrecoverable] error has none. A pipeline's failure has
// the longest wait of its steps, so that no step is tried again too soon.
func WaitOf(err error) (wait time.Duration, throttled bool) {
	if !wraps[*waitError](err) || IsUnrecoverable(err) {
		return 0, false
	}
	anyInTree(err, func(err error) bool {
		if w, marked := itself[*waitError](err); marked {
			wait, throttled = w.wait, w.throttled
		}
		for _, step := range stepErrors(err) {
			if d, throttles := WaitOf(step); d > wait || d == wait && throttles {
				wait, throttled = d, throttles
			}
		}
		return wait > 0
	})
	return wait, throttled
}

type waitError struct {
	error
	wait      time.Duration
	throttled bool
}

func (e *waitError) Unwrap() error { return e.error }
