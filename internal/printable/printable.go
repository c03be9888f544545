// Package printable makes text from outside safe to show. Control characters,
// escape sequences, bidirectional overrides and bytes that are not UTF-8 become
// visible, in Go's notation: \x1b, \r, \u202e.
package printable

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line returns s as one line: newlines and tabs are made visible too.
func Line(s string) string { return replace(s, "", goEscape) }

// Text is like [Line], and keeps newlines and tabs.
func Text(s string) string { return replace(s, "\n\t", goEscape) }

// JSON returns an encoded document that has the same value as doc, and is safe to
// show. encoding/json leaves DEL, the C1 controls and the overrides as they are.
func JSON(doc string) string { return replace(doc, "\n\t", jsonEscape) }

// Is reports whether [Text] would leave s as it is.
func Is(s string) bool { return Text(s) == s }

func replace(s, keep string, escape func(char string) string) string {
	var out strings.Builder
	done := 0
	for i := 0; i < len(s); {
		r, size := utf8.DecodeRuneInString(s[i:])
		if r == utf8.RuneError && size == 1 || !harmless(r) && !strings.ContainsRune(keep, r) {
			out.WriteString(s[done:i])
			out.WriteString(escape(s[i : i+size]))
			done = i + size
		}
		i += size
	}
	if done == 0 {
		return s
	}
	out.WriteString(s[done:])
	return out.String()
}

// harmless lets the two joiners pass, which Persian and emoji are spelt with.
func harmless(r rune) bool { return unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d' }

func goEscape(char string) string {
	quoted := strconv.QuoteToASCII(char)
	return quoted[1 : len(quoted)-1]
}

func jsonEscape(char string) (escaped string) {
	for _, unit := range utf16.Encode([]rune(char)) {
		escaped += fmt.Sprintf(`\u%04x`, unit)
	}
	return escaped
}
