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
