package mqtt

import (
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// What an MQTT string cannot hold is written as mark and a Go string literal, or
// as nilText. Other text stays as it is, for every other client to read.
const (
	mark    = "mulligan:"
	nilText = mark + "nil"

	maxText = math.MaxUint16
)

// carries reports whether s has only characters that every broker accepts.
func carries(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.Is(unicode.Noncharacter_Code_Point, r)
	})
}

func quote(s string) string { return mark + strconv.Quote(s) }

func escape(b []byte) string {
	switch s := string(b); {
	case b == nil:
		return nilText
	case !carries(s) || s == nilText || strings.HasPrefix(s, mark+`"`):
		return quote(s)
	default:
		return s
	}
}

// unescape returns as it is what escape cannot have made.
func unescape(s string) []byte {
	if s == nilText {
		return nil
	}
	return []byte(unquote(s))
}

func unquote(s string) string {
	if strings.HasPrefix(s, mark+`"`) {
		if plain, err := strconv.Unquote(s[len(mark):]); err == nil {
			return plain
		}
	}
	return s
}
