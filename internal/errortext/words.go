package errortext

import (
	"math"
	"slices"
	"strings"
)

// The kinds of byte in a word.
const (
	digit = 1 << iota
	lower
	upper
	notHex
	at
	joint
)

var kinds = func() (k [256]uint8) {
	for c := range k {
		switch {
		case c >= '0' && c <= '9':
			k[c] = digit
		case c >= 'a' && c <= 'f':
			k[c] = lower
		case c >= 'A' && c <= 'F':
			k[c] = upper
		case c >= 'a' && c <= 'z':
			k[c] = lower | notHex
		case c >= 'A' && c <= 'Z':
			k[c] = upper | notHex
		case c == '@':
			k[c] = at
		case c == '-' || c == '_':
			k[c] = joint
		}
	}
	return k
}()

// noID is the start of an id that is not there.
const noID = math.MaxInt

// wordAt returns the id in the word that starts at i, which may reach back to
// limit, and where to go on.
func wordAt(text string, limit, i int) (from, to int) {
	var has uint8
	for to = i; to < len(text) && kinds[text[to]] != 0; to++ {
		has |= kinds[text[to]]
	}
	switch word := text[i:to]; {
	case has&at != 0 && word[0] != '@':
		return address(text, limit, i, to)
	case has&digit != 0 && !technical(word):
		if strings.HasPrefix(text[to:], "µs") { // as Go prints a duration
			to += len("µs")
		}
		return i + stem(word), to
	case has&digit != 0:
	case len(word) >= 8 && random(word, has),
		len(word) == 3 && has&upper != 0 && calendar(word),
		len(word) <= 4 && has&(notHex|joint) == 0 && amongColons(text, i, to):
		return i, to
	}
	return noID, to
}

// technical words have a digit, and are names all the same.
func technical(word string) bool {
	switch word {
	case "s3", "S3", "ec2", "EC2", "x509", "utf8", "utf-8", "UTF-8", "http2", "sha256", "base64", "oauth2",
		"int32", "int64", "uint32", "uint64", "float32", "float64":
		return true
	}
	return false
}

// stem returns the length of the plain words that a word with a digit begins
// with, as in orders_v2 or billing-7d9f-xkcd.
func stem(word string) (length int) {
	var has uint8
	for i := 0; i < len(word) && has&^(lower|notHex) == 0; i++ {
		switch {
		case kinds[word[i]] != joint:
			has |= kinds[word[i]]
		case has&notHex == 0:
			return length
		default:
			length, has = i+1, 0
		}
	}
	return length
}

// random reports whether a long word with no digit is an id all the same.
func random(word string, has uint8) bool {
	switch {
	case has&notHex == 0:
		return has&(lower|upper) != 0
	case has&upper == 0:
		return false
	case has&lower == 0:
		return has&joint == 0 && len(word) >= 16
	}
	// A name in camel case has far fewer capitals, or has them side by side.
	word = word[stem(word):]
	capitals, humps := 0, 0
	for i := range len(word) {
		if kinds[word[i]]&upper != 0 {
			if capitals++; i > 0 && kinds[word[i-1]]&lower != 0 {
				humps++
			}
		}
	}
	return len(word) >= 12 && humps >= 2 && capitals*3 >= len(word)
}

func calendar(word string) bool {
	const names = "Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
	return strings.Index(names, word)%4 == 0
}

// amongColons reports whether a hex word is part of an IPv6 or MAC address.
func amongColons(text string, from, to int) bool {
	inside := func(i int) bool {
		return i >= 0 && i < len(text) && (text[i] == ':' || kinds[text[i]]&(digit|lower|upper) != 0 && kinds[text[i]]&notHex == 0)
	}
	return from > 0 && text[from-1] == ':' && inside(from-2) || to < len(text) && text[to] == ':' && inside(to+1)
}

// address widens a word with an @ to the whole e-mail address.
func address(text string, limit, from, to int) (int, int) {
	for from > limit && (kinds[text[from-1]] != 0 || text[from-1] == '.' || text[from-1] == '+') {
		from--
	}
	for to < len(text) && (kinds[text[to]] != 0 || text[to] == '.' && to+1 < len(text) && kinds[text[to+1]] != 0) {
		to++
	}
	return from, to
}

// naming words come before a quoted name of the program's own, which tells causes apart.
var naming = []string{
	"field", "column", "relation", "table", "constraint", "index", "topic", "queue", "type", "header", "method", "function",
	"property", "attribute", "parameter", "class", "bean", "tag", "status", "state", "code", "error", "reason", "operation", "database", "schema",
}

// maxQuoted is the longest quoted value.
const maxQuoted = 128

// quotedAt returns the value in the quotes that open at i, if a word introduces
// it, as in `user "alice"`. Otherwise it goes on after the quote.
func quotedAt(text string, i int) (from, to int) {
	before, spaced := strings.CutSuffix(text[:i], " ")
	if strings.HasSuffix(before, "input string:") { // Java's NumberFormatException
		before = before[:len(before)-1]
	}
	start := len(before)
	for start > 0 && kinds[before[start-1]]&(lower|upper) != 0 {
		start--
	}
	rest := text[i+1 : min(len(text), i+1+maxQuoted)]
	value, _, closed := strings.Cut(rest, text[i:i+1])
	if !spaced || start == len(before) || !closed || len(value) > 1 && strings.ContainsAny(value, " /") ||
		slices.ContainsFunc(naming, func(name string) bool { return strings.EqualFold(name, before[start:]) }) {
		return noID, i + 1
	}
	return i + 1, i + 1 + len(value)
}
