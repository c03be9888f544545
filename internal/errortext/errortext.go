// Package errortext takes the ids and numbers out of an error's text, so that
// errors with one cause look the same.
package errortext

import "strings"

const (
	// maxText is how much of a text counts.
	maxText = 1024

	// blank stands for what was taken out.
	blank = '#'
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

// AppendPattern appends text with a # for each id or number, and for each run of
// them such as a date, an address or a list. key is an id whatever it looks like.
func AppendPattern(dst []byte, text string, key []byte) []byte {
	whole := len(text) <= maxText
	text = text[:min(len(text), maxText)]
	start, copied, lastID := len(dst), 0, -1
	for i := 0; i < len(text); {
		if kinds[text[i]] == 0 {
			i++
			continue
		}
		from, has := i, uint8(0)
		for ; i < len(text) && kinds[text[i]] != 0; i++ {
			has |= kinds[text[i]]
		}
		if has&at != 0 && i-from > 1 && text[from] != '@' {
			from, i = address(text, copied, from, i)
		} else if word := text[from:i]; has&digit == 0 && (len(word) < 8 || !random(word, has)) && (len(word) < 3 || word != string(key)) {
			continue
		}
		if strings.HasPrefix(text[i:], "µs") { // as Go prints a duration
			i += len("µs")
		}
		if lastID < 0 || !separates(text[lastID:from]) {
			dst = append(append(dst, text[copied:from]...), blank)
		}
		copied, lastID = i, i
	}
	dst = append(dst, text[copied:]...)
	if !whole {
		// Where the text was cut depends on the lengths of its ids.
		dst = dst[:min(len(dst), start+maxText/4)]
	}
	return dst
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
	// A prefix and mixed case, as in cus_NffrFeUfNVHib.
	prefix, rest, _ := strings.Cut(word, "_")
	return len(rest) >= 8 && prefix == strings.ToLower(prefix) && !strings.Contains(rest, "_")
}

// separates reports whether s only stands between the parts of one value.
func separates(s string) bool {
	return len(s) <= 2 && strings.Trim(s, ".:,/+ ") == "" && s != ": "
}
