// Package errortext takes the ids and numbers out of an error's text, so that
// errors with one cause look the same.
package errortext

import "strings"

const (
	// maxPattern is the longest pattern. It is the pattern that is cut, because
	// where a text would be depends on the lengths of its ids.
	maxPattern = 1024
	maxText    = 16 << 10

	// blank stands for what was taken out.
	blank = '#'
)

// AppendPattern appends text with a # for each id or number, and for each run of
// them such as a date, an address or a list. key is an id whatever it looks like.
func AppendPattern(dst []byte, text, key string) []byte {
	text = text[:min(len(text), maxText)]
	limit, copied, inRun := len(dst)+maxPattern, 0, false
	keyAt := find(text, key, 0)
	for i := 0; i < len(text) && len(dst)+i-copied <= limit; {
		from, to := i, i+len(key) // an id, unless from is past to
		switch c := text[i]; {
		case i == keyAt:
		case kinds[c] != 0:
			from, to = wordAt(text, copied, i)
		case c == '"' || c == '\'':
			from, to = quotedAt(text, i)
		default:
			i++
			continue
		}
		if i = to; i > keyAt && keyAt >= 0 {
			keyAt = find(text, key, i)
		}
		if from > to {
			continue
		}
		if !inRun || !separates(text[copied:from]) {
			dst = append(append(dst, text[copied:from]...), blank)
		}
		copied, inRun = to, true
	}
	dst = append(dst, text[copied:min(len(text), copied+maxPattern)]...)
	return dst[:min(len(dst), limit)]
}

// find returns where key next stands between word bounds, or -1.
func find(text, key string, from int) int {
	for len(key) >= 3 {
		i := strings.Index(text[from:], key)
		if i < 0 {
			break
		}
		start, end := from+i, from+i+len(key)
		if (start == 0 || kinds[text[start-1]] == 0) && (end == len(text) || kinds[text[end]] == 0) {
			return start
		}
		from = end
	}
	return -1
}

// separates reports whether s only stands between the parts of one value.
func separates(s string) bool {
	return len(s) <= 2 && strings.Trim(s, ".:,/+ ") == "" && s != ": " || s == `","` || s == `", "` || s == `', '`
}
