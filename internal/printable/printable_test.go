package printable_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/internal/printable"
)

var lines = map[string]string{
	"":                      "",
	`größe "注文" C:\x 🙂`:     `größe "注文" C:\x 🙂`,
	"می\u200cخواهم \ufffd":  "می\u200cخواهم \ufffd",
	"\x1b[2Ja\x1b]0;b\a":    `\x1b[2Ja\x1b]0;b\a`,
	"a\r\nb\tc\b\x00\x7f":   `a\r\nb\tc\b\x00\x7f`,
	"\u009b31m \x9b31m":     `\u009b31m \x9b31m`,
	"a\u202eb\u2066c\u2028": `a\u202eb\u2066c\u2028`,
	"\xff\xe6\xb3 cut":      `\xff\xe6\xb3 cut`,
	"tag\U000e0041":         `tag\U000e0041`,
}

func TestLineShowsWhatATerminalWouldObey(t *testing.T) {
	for in, want := range lines {
		assert.Equal(t, want, printable.Line(in))
	}
}

func TestTextKeepsItsLayout(t *testing.T) {
	assert.Equal(t, "a\n\tb\\r\\x1b", printable.Text("a\n\tb\r\x1b"))
	assert.True(t, printable.Is("a\n\tb"))
	assert.False(t, printable.Is("a\xffb"))
}

func FuzzNothingIsHiddenAndJSONKeepsItsValue(f *testing.F) {
	for in := range lines {
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		doc, err := json.Marshal(in)
		require.NoError(t, err)
		safe := printable.JSON(string(doc))
		assert.JSONEq(t, string(doc), safe)

		for _, out := range []string{safe, printable.Line(in)} {
			assert.True(t, utf8.ValidString(out))
			assert.False(t, strings.ContainsFunc(out, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }), "%q", out)
		}
	})
}
