package deadletter

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	maxCauses  = 20_000
	maxSources = 20 // of one cause
	maxExample = 512
)

// Summary groups letters by cause. The zero value is empty and ready.
type Summary struct {
	Total int

	// Others is how many of Total are in no cause's count. Past 20,000 causes,
	// the rarest are let go.
	Others int

	// LeftOut counts, by state, the letters that [Topic.Summarize] left out for
	// their state alone.
	LeftOut map[State]int

	causes map[CauseID]*Cause
}

// Cause is the letters whose errors differ only in ids and numbers.
type Cause struct {
	ID        CauseID
	Pattern   string // the error, with a # for each id or number
	ErrorType string
	Example   string // the start of one of the errors, as it is

	Count       int
	First, Last time.Time // of Letter.Failed
	Sources     []Source  // up to 20, the largest first

	masked *Cause // its texts; nil if they hold no secret
}

// Masked returns c as it may be shown or logged, as [Letter.Masked] does, and
// reports whether it held a secret.
func (c Cause) Masked() (shown Cause, changed bool) {
	m := c.masked
	if m != nil {
		c.Pattern, c.ErrorType, c.Example, c.masked = m.Pattern, m.ErrorType, m.Example, nil
	}
	return c, m != nil
}

// Source counts the letters of a cause that have one origin topic and group.
type Source struct {
	Topic, Group string
	Count        int
}

// Summarize groups the letters that f chooses.
func (t *Topic) Summarize(ctx context.Context, f Filter, progress Progress) (*Summary, error) {
	s := new(Summary)
	var err error
	if s.LeftOut, err = t.tally(ctx, f, progress, s.Add); err != nil {
		return nil, err
	}
	return s, nil
}

// Add counts l, and keeps none of its memory.
func (s *Summary) Add(l *Letter) {
	c := s.causes[l.Cause]
	if c == nil {
		c = s.newCause(l)
	}
	s.Total++
	c.Count++
	if l.Failed.Before(c.First) {
		c.First = l.Failed
	} else if l.Failed.After(c.Last) {
		c.Last = l.Failed
	}
	topic, group := clip(l.Origin.Topic, maxName), clip(l.Group, maxName)
	for i := range c.Sources {
		if source := &c.Sources[i]; source.Topic == topic && source.Group == group {
			source.Count++
			return
		}
	}
	if len(c.Sources) < maxSources {
		c.Sources = append(c.Sources, Source{strings.Clone(topic), strings.Clone(group), 1})
	}
}

func (s *Summary) newCause(l *Letter) *Cause {
	if s.causes == nil {
		s.causes = make(map[CauseID]*Cause)
	}
	// Letting the rarer half go leaves room for a large cause that comes late.
	if len(s.causes) == maxCauses {
		for _, rare := range s.Causes()[maxCauses/2:] {
			s.Others += rare.Count
			delete(s.causes, rare.ID)
		}
	}
	c := causeWithTexts(l)
	// The whole error is masked: in one that is cut short, half a login looks like a host.
	if m := causeWithTexts(l.Masked()); m.Pattern != c.Pattern || m.ErrorType != c.ErrorType || m.Example != c.Example {
		c.masked = m
	}
	c.ID, c.First, c.Last = l.Cause, l.Failed, l.Failed
	s.causes[l.Cause] = c
	return c
}

func causeWithTexts(l *Letter) *Cause {
	return &Cause{Pattern: l.Pattern(), ErrorType: keep(l.ErrorType, maxName), Example: keep(l.Error, maxExample)}
}

// keep returns a copy of the start of s, as valid UTF-8.
func keep(s string, limit int) string {
	return strings.ToValidUTF8(strings.Clone(clip(s, limit)), "\uFFFD")
}

// Causes returns the causes, the largest first.
func (s *Summary) Causes() []Cause {
	causes := make([]Cause, 0, len(s.causes))
	for c := range maps.Values(s.causes) {
		slices.SortStableFunc(c.Sources, func(a, b Source) int {
			return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
		})
		causes = append(causes, *c)
		causes[len(causes)-1].Sources = slices.Clone(c.Sources)
	}
	slices.SortFunc(causes, func(a, b Cause) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.ID, b.ID)) })
	return causes
}
