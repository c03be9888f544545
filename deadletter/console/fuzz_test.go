package console

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/internal/printable"
)

func FuzzALinkChoosesWhatItsQueryDid(f *testing.F) {
	f.Add("state=ALL&cause=00000000beef&key=+k%26&at=0/1-5&at=2&since=2020-01-01&until=2021-01-01&id=%ff")
	topic, err := deadletter.New(memory.New(), deadletter.Config{Topic: "D"})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, raw string) {
		values, _ := url.ParseQuery(raw)
		q := queryOf(values)
		link := q.With()
		require.False(t, strings.ContainsAny(link, "\"'<> #"), link)
		linked, err := url.ParseQuery(link[1:])
		require.NoError(t, err)
		require.Equal(t, q, queryOf(linked))

		// A field that is dropped would widen an action.
		if filter, err := q.filter(topic); err == nil {
			require.Len(t, filter.At, len(q["at"]))
			require.Len(t, filter.Causes, len(q["cause"]))
			require.Equal(t, q["key"] != nil, filter.Key != nil)
			require.Equal(t, q["until"] != nil, !filter.Until.IsZero())
			require.Equal(t, q.State() != "all", len(filter.States) == 1)
		}
	})
}

func FuzzACursorReadsBackTheSame(f *testing.F) {
	f.Add("1700000000000~2~17")
	f.Fuzz(func(t *testing.T, text string) {
		if row, err := parseCursor(text); err == nil {
			again, err := parseCursor(cursorOf(row))
			require.NoError(t, err)
			require.Equal(t, row, again)
		}
	})
}

func FuzzEveryViewIsPrintableAndBounded(f *testing.F) {
	f.Add([]byte("[[\x1b\u202e\xff"), uint16(30_000))
	f.Add([]byte(`{"a":1}`), uint16(0))
	f.Fuzz(func(t *testing.T, part []byte, times uint16) {
		value := []byte(strings.Repeat(string(part), 1+int(times)/(1+len(part)/8)))
		for _, as := range []string{"", "text", "hex"} {
			var shown strings.Builder
			for _, token := range layOut(value, as).Tokens {
				shown.WriteString(token.Text)
			}
			require.True(t, printable.Is(shown.String()), as)
			require.Less(t, shown.Len(), 16*maxText, as)
		}
		for _, short := range []string{glimpse(value), field(value, maxHeader), excerpt(string(value), maxLine)} {
			require.True(t, printable.Is(short))
			require.Less(t, len(short), 8*maxHeader)
		}
	})
}
