package console

import (
	"bytes"
	"cmp"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console/internal/index"
)

// withheld stands for the error of a letter that Mask failed on. Mask's own error
// is not shown, since a decoder's often quotes its input.
const withheld = "(withheld: the console's mask failed on this message)"

const withheldCause deadletter.CauseID = 0

// minQuotedKey is the length from which a key in a header is no coincidence.
const minQuotedKey = 4

// masked returns l as it may be shown. Every text that a page takes from a letter,
// or that a search looks at, comes through here.
func (c *Console) masked(l *deadletter.Letter) *deadletter.Letter {
	if c.cfg.Mask != nil {
		l = c.applyMask(l)
	}
	return l.Masked()
}

// applyMask returns l as Config.Mask gives it.
func (c *Console) applyMask(l *deadletter.Letter) *deadletter.Letter {
	shown := *l
	m, ok := c.mask(l.Message)
	shown.Message.Key, shown.Message.Value, shown.Message.Headers = m.Key, m.Value, m.Headers
	told := shown.Clone() // reads the headers anew
	shown.Message = told.Message
	if key := l.Message.Key; len(key) >= minQuotedKey && !bytes.Equal(key, m.Key) {
		// Errors often quote the key.
		for i, h := range shown.Message.Headers {
			if bytes.Contains(h.Value, key) {
				shown.Message.Headers[i].Value = bytes.ReplaceAll(h.Value, key, []byte("[key]"))
			}
		}
		told = shown.Clone()
	}
	shown.Error, shown.ErrorType, shown.Stack = told.Error, told.ErrorType, told.Stack
	shown.Policy, shown.MessageID = told.Policy, told.MessageID
	shown.Cause = told.Cause // the original's is a hash that would confirm a guess
	if !ok {
		shown.Error, shown.Cause = withheld, withheldCause
	}
	return &shown
}

// mask keeps a hook that panics from costing more than its message.
func (c *Console) mask(m broker.Message) (shown broker.Message, ok bool) {
	defer func() { _ = recover() }()
	if m, err := c.cfg.Mask(m.Clone()); err == nil {
		return m, true
	}
	return shown, false
}

// nameOf is given a masked letter.
func nameOf(l *deadletter.Letter) index.Name {
	return index.Name{Pattern: cmp.Or(excerpt(l.Pattern(), maxLine), noError), ErrorType: excerpt(l.ErrorType, maxLine)}
}
