package deadletter_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

func TestErrorsThatDifferInNumbersFallTogether(t *testing.T) {
	inScene(t, func(s *scene) {
		start := time.Now().Add(-100 * time.Second)
		s.fill(100)
		s.do(deadletter.Request{Action: deadletter.Dismiss, Filter: deadletter.Filter{MessageID: "id2"}})

		var done, total int64
		summary, err := s.topic.Summarize(s.Context(), deadletter.Filter{States: []deadletter.State{deadletter.Open}}, func(d, t int64) { done, total = d, t })
		require.NoError(s, err)
		assert.Equal(s, []int64{100, 100}, []int64{done, total})
		assert.Equal(s, 99, summary.Total)
		assert.Equal(s, map[deadletter.State]int{deadletter.Dismissed: 1}, summary.LeftOut)
		causes := summary.Causes()
		require.Len(s, causes, 3)
		assert.Regexp(s, `^order \d+ not found$`, causes[0].Example)
		assert.Equal(s, deadletter.Cause{
			ID: causes[0].ID, Pattern: "order # not found", Example: causes[0].Example, Count: 34, First: start, Last: start.Add(99 * time.Second),
			Sources: []deadletter.Source{{Topic: "T", Group: "billing", Count: 34}},
		}, causes[0])

		// People keep these in scripts and links.
		assert.Equal(s, "a43b080fd3fb", causes[0].ID.String())
	})
}

func TestALargeCauseIsFoundBehindAFloodOfRareOnes(t *testing.T) {
	var s deadletter.Summary
	for i := range 50_000 {
		s.Add(&deadletter.Letter{Cause: deadletter.CauseID(i + 1)})
		if i >= 45_000 {
			s.Add(&deadletter.Letter{})
		}
	}
	causes, counted := s.Causes(), s.Others
	assert.LessOrEqual(t, len(causes), 20_000)
	assert.Equal(t, 5000, causes[0].Count)
	for _, c := range causes {
		counted += c.Count
	}
	assert.Equal(t, s.Total, counted)
}

func TestFiltersChoose(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(9)
		all, now := s.letters(deadletter.Filter{}), time.Now()
		four := s.letters(deadletter.Filter{MessageID: "id4"})[0]
		at := broker.Span{Partition: four.Message.Partition, Start: four.Message.Offset, End: four.Message.Offset + 1}
		for name, tc := range map[string]struct {
			filter deadletter.Filter
			want   []int
		}{
			"cause":           {deadletter.Filter{Causes: []deadletter.CauseID{four.Cause}}, []int{1, 4, 7}},
			"error":           {deadletter.Filter{Error: "timeOUT after 7"}, []int{7}},
			"key":             {deadletter.Filter{Key: []byte("k1"), Source: "T", Group: "billing"}, []int{1, 8}},
			"empty key":       {deadletter.Filter{Key: []byte{}}, nil},
			"source":          {deadletter.Filter{Source: "U"}, nil},
			"group":           {deadletter.Filter{Group: "audit"}, nil},
			"time":            {deadletter.Filter{Since: now.Add(-4 * time.Second), Until: now.Add(-2 * time.Second)}, []int{5, 6}},
			"place, twice":    {deadletter.Filter{At: []broker.Span{at, at}}, []int{4}},
			"place elsewhere": {deadletter.Filter{At: []broker.Span{{Partition: 9, End: 5}, {Start: 99, End: math.MaxInt64}}}, nil},
			"state":           {deadletter.Filter{States: []deadletter.State{deadletter.Redriven}}, nil},
		} {
			var scanned, matched []int
			for _, l := range s.letters(tc.filter) {
				scanned = append(scanned, numberOf(l.Message))
			}
			for _, l := range all {
				if tc.filter.Match(&l) {
					matched = append(matched, numberOf(l.Message))
				}
			}
			assert.ElementsMatch(s, tc.want, scanned, name)
			assert.ElementsMatch(s, tc.want, matched, name)
		}
	})
}

func TestAListHasTheNewestFirst(t *testing.T) {
	s := newScene(t)
	s.fill(1000)
	var values []string
	list, err := s.topic.List(t.Context(), deadletter.Filter{Error: "order"}, 3, nil, func(l *deadletter.Letter) error {
		values = append(values, string(l.Message.Value))
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, 334, list.Total)
	assert.Equal(t, []string{"999", "996", "993"}, values)
}

func TestAListOfLargeLettersKeepsItsOrder(t *testing.T) {
	s := newScene(t)
	for i, size := range []int{1, 9 << 20, 17 << 20, 9 << 20, 1} {
		s.b.Append("D", broker.Message{Key: []byte(strconv.Itoa(i)), Value: make([]byte, size), Time: time.Unix(int64(1+i), 0)})
	}
	var keys string
	_, err := s.topic.List(t.Context(), deadletter.Filter{}, 10, nil, func(l *deadletter.Letter) error {
		keys += string(l.Message.Key)
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, "43210", keys)
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	s := newScene(t)
	_, err := s.topic.Get(t.Context(), 1, 5)
	assert.ErrorIs(t, err, deadletter.ErrNotFound)
	assert.ErrorContains(t, err, "D/1/5")

	typo, err := deadletter.New(s.b, deadletter.Config{Topic: "E"})
	require.NoError(t, err)
	_, err = typo.Summarize(t.Context(), deadletter.Filter{}, nil)
	assert.ErrorIs(t, err, broker.ErrNoTopic)
}

func TestPlacesAreReadAsTyped(t *testing.T) {
	topic := newScene(t).topic
	for text, want := range map[string]broker.Span{
		"2/17": {Partition: 2, Start: 17, End: 18}, "D/2/17\n": {Partition: 2, Start: 17, End: 18}, "2/17-40": {Partition: 2, Start: 17, End: 41},
		"2/17-": {Partition: 2, Start: 17, End: math.MaxInt64}, "2": {Partition: 2, End: math.MaxInt64},
	} {
		got, err := topic.ParsePlace(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "2/", "T/2/17", "2/40-17", "-1/2", "2/-5", "2/1/1"} {
		_, err := topic.ParsePlace(text)
		assert.ErrorContains(t, err, "no place", text)
	}
}

func TestTimesAreReadAsTyped(t *testing.T) {
	now := time.Date(2027, 1, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2h": "10 09:00", "1h 30m": "10 09:30", "2H ago": "10 09:00", "-90m": "10 09:30", "7d": "03 11:00", "1.5d": "08 23:00", "1w2h": "03 09:00",
		"2027-01-05": "04 23:00", "2027-01-05 08:30": "05 07:30", "2027-01-05T08:30:00": "05 07:30", "2027-01-05T08:30:00.123Z": "05 08:30",
		"2027-01-05t08:30:00+02:00": "05 06:30", " 2027-01-05 08:30:00 UTC ": "05 08:30",
	} {
		got, err := deadletter.ParseTime(text, now)
		require.NoError(t, err)
		assert.Equal(t, want, got.UTC().Format("02 15:04"), text)
	}
	for _, text := range []string{"", "ago", "2", "01/02/2027", "2027-13-01", "99999w", "--2h", "2 months", "3M"} {
		_, err := deadletter.ParseTime(text, now)
		assert.ErrorContains(t, err, "no time", text)
	}
}

func FuzzTyped(f *testing.F) {
	f.Add("1w2h")
	f.Add("D/2/17-40")
	f.Fuzz(func(t *testing.T, text string) {
		if span, err := newScene(t).topic.ParsePlace(text); err == nil {
			assert.True(t, span.Partition >= 0 && span.Start >= 0 && span.Start < span.End)
		}
		now := time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC).AddDate(0, 0, 3)
		if at, err := deadletter.ParseTime(text, now); err == nil {
			assert.False(t, at.After(now))
		}
	})
}
