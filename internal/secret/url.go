package secret

import (
	"regexp"
	"strings"
)

// MaskURLs returns text with [Mask] for the login and the secret parameters of
// each URL in it. The user name goes too, since it is often a token. People do
// not escape their passwords, so where a URL can be read in two ways, more is
// masked rather than less.
//
// It takes linear time, and allocates nothing for a text with no secret. Call it
// before a text is cut: half a login looks like a host.
func MaskURLs(text string) string {
	if _, found := nextURL(text, 0); !found {
		return text
	}
	masked := maskLogins(text)
	if masked != text {
		masked = parseComplaint.ReplaceAllString(masked, `$1"`+Mask+`"`)
	}
	return maskParameters(masked)
}

// parseComplaint is where net/url repeats a part of a password that it could not parse.
var parseComplaint = regexp.MustCompile(`(invalid port |invalid URL escape )"(?:[^"\\]|\\.)*"`)

func maskLogins(text string) string {
	out := masker{text: text}
	for u, found := nextURL(text, 0); found; {
		limit := len(text)
		next, more := nextURL(text, u.start)
		if more {
			limit = next.start
		}
		out.mask(u.start, u.loginEnd(limit))
		u, found = next, more
	}
	return out.String()
}

func maskParameters(text string) string {
	out := masker{text: text}
	for u, found := nextURL(text, 0); found; {
		i := u.start
		for ; i < len(text) && !isSpace(text[i]) && !u.closesAt(i); i++ {
			if u.secretValueFollows(i) {
				end := u.valueEnd(i + 1)
				out.mask(i+1, end)
				i = end - 1
			}
		}
		u, found = nextURL(text, i)
	}
	return out.String()
}

// masker copies a text only if a part of it is masked.
type masker struct {
	text   string
	out    strings.Builder
	copied int
}

func (m *masker) mask(from, to int) {
	if from < to && m.text[from:to] != Mask {
		m.out.WriteString(m.text[m.copied:from])
		m.out.WriteString(Mask)
		m.copied = to
	}
}

func (m *masker) String() string {
	if m.copied == 0 {
		return m.text
	}
	m.out.WriteString(m.text[m.copied:])
	return m.out.String()
}

// url is a URL inside a text. Where it ends is not known.
type url struct {
	text   string
	scheme string
	start  int    // just after the "://"
	quote  string // that stands before the scheme, if any
}

// nextURL finds the first "://" at or after from, or its JSON form.
func nextURL(text string, from int) (u url, found bool) {
	for i := from; ; i++ {
		slash := strings.IndexByte(text[i:], '/')
		if slash < 0 {
			return u, false
		}
		i += slash
		for _, separator := range [...]string{"://", `:\/\/`} {
			if before, ok := strings.CutSuffix(text[from:i+1], separator); ok {
				return urlAt(text, from+len(before), i+1), true
			}
		}
	}
}

func urlAt(text string, colon, start int) url {
	first := colon
	for first > 0 && (isNameByte(text[first-1]) || text[first-1] == '+' || text[first-1] == ':') { // as in jdbc:mysql
		first--
	}
	u := url{text: text, scheme: text[first:colon], start: start}
	for _, quote := range [...]string{`\"`, `"`, `'`, "`"} {
		if strings.HasSuffix(text[:first], quote) {
			u.quote = quote
			break
		}
	}
	return u
}

// closesAt reports whether the quotation that holds the URL ends at i. A quote
// that is escaped, or is in the middle of a word, may be part of a password.
func (u *url) closesAt(i int) bool {
	rest, ok := strings.CutPrefix(u.text[i:], `"`)
	if !ok && u.quote != "" {
		rest, ok = strings.CutPrefix(u.text[i:], u.quote)
	}
	return ok && u.text[i-1] != '\\' && startsWithAny(rest, ` ,:)]}"`+"\t\r\n")
}

// secretValueFollows reports whether i is the = of a secret parameter.
func (u *url) secretValueFollows(i int) bool {
	if u.text[i] != '=' {
		return false
	}
	first := i
	for isNameByte(u.text[first-1]) {
		first--
	}
	// A backslash is the start of \u0026, which is how encoding/json writes an &.
	return strings.IndexByte(`?&;#\`, u.text[first-1]) >= 0 && isParameter(strings.TrimPrefix(u.text[first:i], "u0026"))
}

// valueEnd returns the end of the parameter's value that begins at i. An & or a
// semicolon ends it only before another parameter.
func (u *url) valueEnd(i int) int {
	for ; i < len(u.text) && !isSpace(u.text[i]) && !u.closesAt(i); i++ {
		switch rest := u.text[i+1:]; u.text[i] {
		case '&', ';':
			if name := nameLength(rest); name > 0 && strings.HasPrefix(rest[name:], "=") {
				return i
			}
		case ':', ',':
			if strings.HasPrefix(rest, " ") { // the sentence goes on
				return i
			}
		}
	}
	return i
}

// startsWithAny is also true at the end of the text.
func startsWithAny(s, set string) bool { return s == "" || strings.IndexByte(set, s[0]) >= 0 }

func isSpace(c byte) bool { return c == ' ' || c == '\t' || isLineEnd(c) }

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }

func isNameByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || isSeparator(c)
}

func nameLength(s string) (n int) {
	for n < len(s) && isNameByte(s[n]) {
		n++
	}
	return n
}
