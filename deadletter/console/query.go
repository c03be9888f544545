package console

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console/internal/index"
)

// query is a filter as a link or a form has it.
type query url.Values

var filterFields = []string{"state", "cause", "error", "key", "id", "source", "group", "since", "until", "at"}

// queryOf keeps the fields of a filter that are set.
func queryOf(values url.Values) query {
	q := query{}
	for _, name := range filterFields {
		for _, value := range values[name] {
			if value = strings.TrimSpace(value); value != "" && (name == "at" || q[name] == nil) {
				q[name] = append(q[name], value)
			}
		}
	}
	return q
}

// Get returns a field's value.
func (q query) Get(name string) string { return url.Values(q).Get(name) }

// State returns the name of the state that is chosen, or "all".
func (q query) State() string { return strings.ToLower(cmp.Or(q.Get("state"), "open")) }

// Narrowed reports whether it chooses by more than the state.
func (q query) Narrowed() bool { return len(q) > len(q["state"]) }

// With returns the link to q with some fields, given as names and values, changed.
func (q query) With(changes ...string) string {
	values := url.Values{}
	maps.Copy(values, q)
	for i := 0; i < len(changes); i += 2 {
		if values.Set(changes[i], changes[i+1]); changes[i+1] == "" {
			values.Del(changes[i])
		}
	}
	return "?" + values.Encode()
}

func (q query) filter(topic *deadletter.Topic) (f deadletter.Filter, err error) {
	f = deadletter.Filter{Error: q.Get("error"), MessageID: q.Get("id"), Source: q.Get("source"), Group: q.Get("group")}
	var errs []error
	if key := q.Get("key"); key != "" {
		f.Key = []byte(key)
	}
	if q.State() != "all" {
		f.States = make([]deadletter.State, 1)
		errs = append(errs, f.States[0].UnmarshalText([]byte(q.State())))
	}
	if cause := q.Get("cause"); cause != "" {
		f.Causes = make([]deadletter.CauseID, 1)
		errs = append(errs, f.Causes[0].UnmarshalText([]byte(cause)))
	}
	for name, bound := range map[string]*time.Time{"since": &f.Since, "until": &f.Until} {
		if text := q.Get(name); text != "" {
			*bound, err = deadletter.ParseTime(text, time.Now().UTC())
			errs = append(errs, err)
		}
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		errs = append(errs, fmt.Errorf("since (%s) is not before until (%s)", q.Get("since"), q.Get("until")))
	}
	for _, place := range q["at"] {
		span, err := topic.ParsePlace(place)
		f.At, errs = append(f.At, span), append(errs, err)
	}
	return f, errors.Join(errs...)
}

// search is the part of a filter that only a letter's text can answer.
type search struct{ error, key, id string }

// splitSearch takes the search out of f.
func splitSearch(f deadletter.Filter) (search, deadletter.Filter) {
	s := search{f.Error, string(f.Key), f.MessageID}
	f.Error, f.Key, f.MessageID = "", nil, ""
	return s, f
}

// filter is for letters as they are shown, or a search would give away what the
// mask hides.
func (s search) filter() *deadletter.Filter {
	f := &deadletter.Filter{Error: s.error, MessageID: s.id}
	if s.key != "" {
		f.Key = []byte(s.key)
	}
	return f
}

const cursorFormat = "%d~%d~%d"

func cursorOf(r *index.Row) string {
	if r == nil {
		return ""
	}
	return fmt.Sprintf(cursorFormat, r.Failed, r.Partition, r.Offset)
}

func parseCursor(text string) (*index.Row, error) {
	if text == "" {
		return nil, nil
	}
	r := new(index.Row)
	if _, err := fmt.Sscanf(text, cursorFormat, &r.Failed, &r.Partition, &r.Offset); err != nil {
		return nil, fmt.Errorf("%q names no page; was the link cut short?", text)
	}
	return r, nil
}
