package moveheader_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/internal/moveheader"
)

var due = time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC)

func stamp(source broker.Message) broker.Message {
	mv := &moveheader.Move{
		To: "R", Addressed: true, Due: due,
		Attempts: identity.Attempts{Failures: 7, Steps: []int{2, 1}},
		Mover:    &moveheader.Mover{Group: "g", Topics: []string{"T"}, Fingerprint: "f00d", IDHeader: "x-message-id"},
	}
	return new(moveheader.Stamper).Stamp(mv, &source, &source)
}

func retryCopy() broker.Message {
	return stamp(broker.Message{Topic: "T", Offset: 9, Key: []byte("k"), Value: []byte("v")})
}

func TestWhatIsStampedIsRead(t *testing.T) {
	m := retryCopy()
	assert.Equal(t, moveheader.Address{Group: "g", Route: "T", Due: due}, moveheader.AddressOf(&m))
	assert.Equal(t, identity.Attempts{Failures: 7, Steps: []int{2, 1}}, moveheader.Attempts(&m, "f00d", make([]int, 2)))
}

func TestCountsThatAreNotOursOrDoNotParseStartFromZero(t *testing.T) {
	for _, text := range []string{"beef:2,1", "f00d:2", "f00d:2,1,0", "f00d:2,-1", "f00d:2,x", "f00d:2,99999999999999999999", ""} {
		m := retryCopy()
		m.Headers = m.Headers.With("x-policy-attempts", []byte(text))
		assert.Equal(t, identity.Attempts{Failures: 7, Steps: []int{0, 0}}, moveheader.Attempts(&m, "f00d", make([]int, 2)), text)
	}
}

func TestHeadersCountOnlyWithTheirTopicKeyAndValue(t *testing.T) {
	for _, change := range []func(*broker.Message){
		func(m *broker.Message) { m.Topic = "other" },
		func(m *broker.Message) { m.Key = []byte("other") },
		func(m *broker.Message) { m.Value = []byte("other") },
		func(m *broker.Message) { m.Key, m.Value = m.Value, m.Key },
	} {
		m := retryCopy()
		change(&m)
		assert.False(t, m.Moved())
		assert.Zero(t, moveheader.Attempts(&m, "f00d", make([]int, 2)).Failures)
		assert.Equal(t, m.Position(), stamp(m).Origin())
	}
}

func TestAMessageWithNoPositionAndNoIDGetsOneThatStays(t *testing.T) {
	first := stamp(broker.Message{Topic: "T", Partition: broker.NoPartition})
	require.NotEmpty(t, identity.Of(first))
	assert.Equal(t, identity.Of(first), identity.Of(stamp(first)))
}

func TestTheTypeIsTheTellingOne(t *testing.T) {
	plain, telling := errors.New("x"), &fs.PathError{Err: errors.New("x")}
	for err, want := range map[error]string{
		plain:                       "*errors.errorString",
		fmt.Errorf("a: %w", plain):  "*errors.errorString",
		errors.Join(plain, telling): "*fs.PathError",
		&errorpolicy.PanicError{}:   "*errorpolicy.PanicError",
		errorpolicy.Unrecoverable(fmt.Errorf("%w, %w", plain, telling)): "*fs.PathError",
	} {
		assert.Equal(t, want, moveheader.CauseOf(err, nil).Type)
	}
}

func FuzzReason(f *testing.F) {
	f.Add("\xff\xfe", 1)
	f.Add("ü€", 2000)
	f.Fuzz(func(t *testing.T, text string, times int) {
		reason := moveheader.Reason(errors.New(strings.Repeat(text, times&0xfff)), nil)
		require.True(t, utf8.ValidString(reason))
		require.LessOrEqual(t, len(reason), 2048)
	})
}

// Whatever one header says, the copy's identity survives the next hop.
func FuzzHeaders(f *testing.F) {
	for i, h := range retryCopy().Headers {
		f.Add(uint8(i), h.Value)
		f.Add(uint8(i), []byte("-1"))
	}
	f.Fuzz(func(t *testing.T, which uint8, value []byte) {
		m := retryCopy()
		m.Headers[int(which)%len(m.Headers)].Value = value
		moveheader.AddressOf(&m)
		a := moveheader.Attempts(&m, "f00d", make([]int, 2))
		require.GreaterOrEqual(t, min(a.Failures, a.Steps[0], a.Steps[1]), 0)
		require.Equal(t, identity.Of(m), identity.Of(stamp(m)))
	})
}

func TestTheShortHeaderKeepsTheOriginAndTheIdentity(t *testing.T) {
	for name, source := range map[string]broker.Message{
		"from a log":   {Topic: "T", Partition: 3, Offset: 9, Time: time.UnixMilli(1234), Value: []byte("v")},
		"from a queue": {Topic: "T", Partition: broker.NoPartition, Value: []byte("v")},
	} {
		t.Run(name, func(t *testing.T) {
			source.Headers = broker.Headers{{Key: "own", Value: []byte("1")}}
			full := stamp(source)
			short, ok := moveheader.Shorten(full, "x-message-id")
			require.True(t, ok)
			assert.Less(t, short.Size(), 90)
			_, again := moveheader.Shorten(short, "x-message-id")
			assert.False(t, again)

			expanded := short
			moveheader.Expand(&expanded, "x-message-id")
			for _, m := range []broker.Message{short, expanded} {
				assert.Equal(t, source.Position(), m.Origin())
				assert.Equal(t, identity.Of(full), identity.Of(m))
				assert.Equal(t, 8, m.Attempt())
			}
			for _, h := range expanded.Headers {
				assert.Equal(t, full.Headers.Get(h.Key), string(h.Value), h.Key)
			}
			assert.Equal(t, full.Headers.Get("x-message-id"), expanded.Headers.Get("x-message-id"))
			assert.Equal(t, "g", expanded.Headers.Get("x-retry-group"))

			short.Value = []byte("another message")
			assert.False(t, short.Moved())
		})
	}
}

func TestChangesNamesWhatAHandlerWouldMiss(t *testing.T) {
	source := broker.Message{Key: []byte{}, Value: []byte("v"), Headers: broker.Headers{{Key: "a", Value: []byte("1")}, {Key: "x-failure-reason"}}}
	for _, row := range []struct {
		want   string
		change func(*broker.Message)
	}{
		{"", func(m *broker.Message) { m.Headers = m.Headers.With("added", nil).Without("x-failure-reason") }},
		{"key", func(m *broker.Message) { m.Key = nil }},
		{"value", func(m *broker.Message) { m.Value[0] = '*' }},
		{"headers", func(m *broker.Message) { m.Headers[0].Value[0] = '*' }},
		{"value,headers", func(m *broker.Message) { m.Value, m.Headers = nil, nil }},
	} {
		copied := source.Clone()
		row.change(&copied)
		assert.Equal(t, row.want, moveheader.Changes(&source, &copied).String())
	}
}
