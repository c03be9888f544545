package deadletter

import (
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

func FuzzAJournalRecordTellsOfJustItsLetters(f *testing.F) {
	f.Add([]byte{0, 0, 3, 0, 200}, uint32(17), "a note")
	f.Fuzz(func(t *testing.T, gaps []byte, first uint32, note string) {
		var picks []pick
		offset := int64(first)
		for _, gap := range gaps[:min(len(gaps), maxInFlight)] {
			offset += 1 + int64(gap>>2)
			picks = append(picks, pick{milli: int64(gap), offset: offset, partition: int32(gap & 3)})
		}
		var told []broker.Span
		for _, r := range recordsOf(Entry{Action: Dismiss, Note: note}, "D", picks) {
			value, err := json.Marshal(r)
			require.NoError(t, err)
			read, spans, err := parseRecord(value)
			require.NoError(t, err)
			for _, p := range picks {
				require.True(t, int(p.partition) != read.Partition || read.dates(time.UnixMilli(p.milli)))
			}
			told = append(told, spans...)
		}
		require.Equal(t, spansOf(picks), told)
	})
}

func FuzzARedriveNamesTheLetterThatItCameFrom(f *testing.F) {
	f.Add("a/1/2@3", uint16(4), uint64(5), uint32(6))
	f.Fuzz(func(t *testing.T, topic string, partition uint16, offset uint64, milli uint32) {
		letter := broker.Message{Topic: topic, Partition: int(partition), Offset: int64(offset >> 1), Time: time.UnixMilli(int64(milli))}
		sent := new(moveheader.Stamper).StampRedrive(&moveheader.Redrive{To: "T"}, &letter, nil)
		stay, ok := parseStay(sent.Headers.Get(broker.HeaderRedrivenFrom))
		require.True(t, ok)
		require.Equal(t, Stay{Position: letter.Position(), Time: letter.Time}, stay)
	})
}

func FuzzWhatIsTypedReadsBackTheSame(f *testing.F) {
	for _, seed := range []string{"D/2/17-40", "2/17-", "00000000BEEF", "2026-01-31t15:04:05+01:00", "1.5d 2h ago", "0001-01-01"} {
		f.Add(seed)
	}
	topic, now := &Topic{cfg: Config{Topic: "D"}}, time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if span, err := topic.ParsePlace(text); err == nil {
			place := fmt.Sprintf("%d/%d-", span.Partition, span.Start)
			if span.End != math.MaxInt64 {
				place += fmt.Sprint(span.End - 1)
			}
			again, err := topic.ParsePlace(place)
			require.NoError(t, err)
			require.Equal(t, span, again)
		}
		if at, err := ParseTime(text, now); err == nil {
			require.False(t, at.IsZero(), "a filter takes the zero time for no bound")
			again, err := ParseTime(at.Format(time.RFC3339Nano), now)
			require.NoError(t, err)
			require.True(t, at.Equal(again))
		}
		var id, again CauseID
		if id.UnmarshalText([]byte(text)) == nil {
			require.NoError(t, again.UnmarshalText([]byte(id.String())))
			require.Equal(t, id, again)
		}
	})
}
