package deadletter

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/errortext"
	"github.com/mulligan/mulligan/internal/secret"
)

// Letter is one record of a dead-letter topic, and what its headers tell. What
// they do not tell is zero. Its text comes from outside: it may be of any
// length, and need not be UTF-8. It shares memory with the records fetched
// alongside, so [Letter.Clone] what you keep.
type Letter struct {
	Message broker.Message
	Format  Format
	Damage  []string // the headers that could not be read

	// Origin is where Group read the message, retry topics aside. Its Offset is
	// [broker.NoOffset] if the partition or the offset is unknown, as for a message
	// that first stood in yet another topic.
	Origin       broker.Position
	OriginTime   time.Time // where it first stood
	OriginSystem string    // such as "mqtt", if it was moved here from another broker
	Group        string    // that failed
	MessageID    string

	Cause     CauseID
	Error     string
	ErrorType string
	Stack     string
	Policy    string // the step, handler or stage that gave up
	Attempts  int

	FirstFailed time.Time
	Failed      time.Time // the last failure, else the record's time

	// Transformed lists what a policy's Transform changed: "key", "value" and
	// "headers". Such a letter is not the message that failed, and a redrive
	// refuses it unless forced.
	Transformed []string

	Redrives int // before it came here this time
	State    State

	first        broker.Position // where it first stood, which gives its identity
	firstGroup   string
	borrowed     bool   // its headers were written for another key and value
	redrivenFrom string // the header
	idHeader     string
}

// Clone returns a letter that shares no memory with l, read anew from l.Message.
func (l *Letter) Clone() Letter {
	var c Letter
	m := l.Message.Clone()
	(&parser{idHeader: l.idHeader}).parse(&m, &c)
	c.State = l.State
	return c
}

// weight is about the memory that a clone of l takes.
func (l *Letter) weight() int {
	return l.Message.Size() + len(l.Message.Headers)*int(unsafe.Sizeof(broker.Header{}))
}

// Pattern returns the error with a # for each id and number in it. Letters with
// the same pattern and type of error have the same Cause.
func (l *Letter) Pattern() string {
	return strings.ToValidUTF8(string(errortext.AppendPattern(nil, l.Error, text(l.Message.Key))), "\uFFFD")
}

// CauseID names a cause, the same in every topic. As text it is 12 hex digits.
type CauseID uint64

func causeOf(l *Letter, scratch *[]byte) CauseID {
	typed := append(append((*scratch)[:0], clip(l.ErrorType, maxName)...), 0)
	*scratch = errortext.AppendPattern(typed, secret.MaskURLs(l.Error), text(l.Message.Key))
	return CauseID(xxhash.Sum64(*scratch) >> 16)
}

// String returns the 12 hex digits.
func (id CauseID) String() string { return fmt.Sprintf("%012x", uint64(id)) }

// MarshalText implements [encoding.TextMarshaler].
func (id CauseID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *CauseID) UnmarshalText(text []byte) error {
	digits := strings.TrimSpace(string(text))
	n, err := strconv.ParseUint(digits, 16, 48)
	if err != nil || len(digits) != 12 {
		return fmt.Errorf("%q is no cause: a cause is the 12 hex digits that the summary shows", text)
	}
	*id = CauseID(n)
	return nil
}

// State is what the journal says of a letter.
type State uint8

// The states.
const (
	Open State = iota // nothing was done with it, or it was restored
	Redriven
	Dismissed
)

var stateNames = [...]string{"open", "redriven", "dismissed"}

// String returns "open", "redriven" or "dismissed".
func (s State) String() string { return stateNames[s] }

// MarshalText implements [encoding.TextMarshaler].
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *State) UnmarshalText(text []byte) error {
	for state, name := range stateNames {
		if strings.EqualFold(strings.TrimSpace(string(text)), name) {
			*s = State(state)
			return nil
		}
	}
	return fmt.Errorf("%q is no state: there are open, redriven and dismissed", text)
}

// maxName is longer than any topic's name, and any real group's or type's.
const maxName = 512

func clip(s string, limit int) string { return s[:min(len(s), limit)] }
