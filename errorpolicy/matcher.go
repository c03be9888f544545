package errorpolicy

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Matcher selects errors. Make one with [Is], [As] or [Where].
type Matcher struct {
	name  string
	match func(error) bool
}

// Is matches an error that is target, or wraps or joins it.
func Is(target error) Matcher {
	if target == nil {
		return Matcher{name: "Is(nil)"}
	}
	// Sprint survives a nil pointer whose Error method would not.
	return Matcher{fmt.Sprintf("%q", fmt.Sprint(target)), func(err error) bool { return errors.Is(err, target) }}
}

// As matches an error of type E, or one that wraps or joins such an error.
func As[E error]() Matcher {
	return Matcher{reflect.TypeFor[E]().String(), wraps[E]}
}

// Where matches an error if match agrees. match gets the error as the handler
// returned it, and can look inside with errors.Is and errors.As. The name
// stands for the test when a chain prints itself.
func Where(name string, match func(error) bool) Matcher {
	if match == nil {
		return Matcher{name: fmt.Sprintf("Where(%q, nil)", name)}
	}
	return Matcher{name, match}
}

// Match reports whether m selects err.
func (m Matcher) Match(err error) bool {
	return m.match != nil && err != nil && m.match(err)
}

// String describes the errors that m selects.
func (m Matcher) String() string {
	if m.name == "" && m.match == nil {
		return "a zero Matcher"
	}
	return m.name
}

// matchers are alternatives.
type matchers []Matcher

func (ms matchers) match(err error) bool {
	return slices.ContainsFunc(ms, func(m Matcher) bool { return m.Match(err) })
}

func (ms matchers) String() string {
	names := make([]string, len(ms))
	for i, m := range ms {
		names[i] = m.String()
	}
	return strings.Join(names, " or ")
}

// CheckMatchers returns an error, which calls them by name, if any of the
// matchers could never match.
func CheckMatchers(name string, ms []Matcher) error {
	var errs []error
	for _, m := range ms {
		if m.match == nil {
			errs = append(errs, fmt.Errorf("%s is given %v, which matches nothing", name, m))
		}
	}
	return errors.Join(errs...)
}
