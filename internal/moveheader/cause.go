package moveheader

import (
	"errors"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/secret"
)

const (
	maxReason = 2 << 10
	maxStack  = 8 << 10
)

// Cause is a failure as text: valid UTF-8, of bounded size, and with the
// credentials in URLs masked.
type Cause struct{ Reason, Type, Stack string }

// CauseOf describes err, with the text that redact gives if that is not nil.
func CauseOf(err error, redact func(error) string) Cause {
	c := Cause{Reason: Reason(err, redact), Type: tellingType(err).String()}
	if p, ok := errors.AsType[*errorpolicy.PanicError](err); ok {
		c.Stack = clip(string(p.Stack), maxStack)
	}
	return c
}

// Reason returns the Reason of [CauseOf].
func Reason(err error, redact func(error) string) string {
	return clip(secret.MaskURLs(text(err, redact)), maxReason)
}

// text keeps a faulty Error method or redact from costing more than its message.
func text(err error, redact func(error) string) (s string) {
	defer func() {
		if recover() != nil {
			s = "describing a " + reflect.TypeOf(err).String() + " panicked"
		}
	}()
	if redact != nil {
		return redact(err)
	}
	return err.Error()
}

func clip(s string, limit int) string {
	// Cut first, so that a huge text costs no more than a short one.
	if s = s[:min(len(s), limit+utf8.UTFMax)]; !utf8.ValidString(s) {
		s = strings.ToValidUTF8(s, "\uFFFD")
	}
	if len(s) <= limit {
		return s
	}
	for !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit]
}

// tellingType returns the outermost type in err that is more than a wrapper,
// else the type of its first cause.
func tellingType(err error) reflect.Type {
	t := reflect.TypeOf(err)
	if !plain(t) {
		return t
	}
	var causes []error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	} else if cause := errors.Unwrap(err); cause != nil {
		return tellingType(cause)
	}
	for i, cause := range causes {
		if inner := tellingType(cause); !plain(inner) {
			return inner
		} else if i == 0 {
			t = inner
		}
	}
	return t
}

// plain reports whether t is one of the wrappers of errors, fmt or this module,
// none of which says anything about a failure.
func plain(t reflect.Type) bool {
	if t == errorString {
		return true
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch strings.TrimPrefix(t.PkgPath(), module) {
	case "errors", "fmt", "/errorpolicy", "/consumer", "/internal/attempt":
		return t.Name()[0] >= 'a'
	case "/errorpolicy/retry", "/consumer/pipeline", "/internal/pipelineerr":
		return true
	}
	return false
}

var errorString = reflect.TypeOf(errors.ErrUnsupported) // the commonest by far

var module = strings.TrimSuffix(reflect.TypeFor[Cause]().PkgPath(), "/internal/moveheader")
