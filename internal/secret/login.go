package secret

import "strings"

// colonKind is what the colons so far say about a URL's login.
type colonKind int

const (
	noPassword     colonKind = iota // the login ends before the first / ? or #
	portOrPassword                  // it may go on to the end of the word
	password                        // it may have spaces too
)

// loginEnd returns the position of the @ that ends the login, or u.start if there
// is no login. It looks no further than limit.
func (u *url) loginEnd(limit int) int {
	if startsWithIPv6(u.text[u.start:limit]) {
		return u.start
	}
	end, kind, spaced := u.start, noPassword, false
	i := u.start
	for ; i < limit && !isLineEnd(u.text[i]) && !u.closesAt(i); i++ {
		inPassword := kind == password && end == u.start
		switch c, rest := u.text[i], u.text[i+1:limit]; {
		case c == '@':
			if end = i; startsWithDomainAndPath(rest) {
				return end
			}
		case c == ':':
			kind = max(kind, u.colonBefore(u.text[i+1:]))
		case isSpace(c):
			if spaced = true; kind != password || !inPassword && u.quote == "" {
				return end
			}
		case kind == noPassword && strings.IndexByte("/?#", c) >= 0, !inPassword && u.secretValueFollows(i):
			return end
		}
	}
	// The @ is missing if the text was cut, and where net/url quotes a URL up to a # in its password.
	if kind == password && end == u.start && (i == len(u.text) && !spaced || strings.HasPrefix(u.text[i:], `": invalid port`)) {
		return i
	}
	return end
}

func (u *url) colonBefore(rest string) colonKind {
	afterPort, isPort := cutPort(rest)
	switch {
	case startsWithAny(rest, " \t\r\n"), strings.HasPrefix(rest, "//"): // the sentence goes on, or the next URL begins
		return noPassword
	case !isPort || !startsWithAny(afterPort, `/?#,;:.)]>"'\ `+"`\t\r\n"):
		return password
	case u.isWeb() && strings.HasPrefix(afterPort, "/"): // web paths often have an @
		return noPassword
	}
	return portOrPassword
}

func (u *url) isWeb() bool {
	return strings.EqualFold(u.scheme, "http") || strings.EqualFold(u.scheme, "https")
}

func cutPort(s string) (rest string, ok bool) {
	rest = strings.TrimLeft(s, "0123456789")
	digits := len(s) - len(rest)
	return rest, digits >= 1 && digits <= 5
}

// startsWithDomainAndPath reports whether s begins as "example.com:443/" does, which
// is too unlikely for the rest of a password.
func startsWithDomainAndPath(s string) bool {
	host := nameLength(s)
	rest := s[host:]
	if port, ok := strings.CutPrefix(rest, ":"); ok {
		if rest, ok = cutPort(port); !ok {
			return false
		}
	}
	return strings.Contains(strings.Trim(s[:host], "."), ".") && strings.HasPrefix(rest, "/")
}

func startsWithIPv6(s string) bool {
	address, _, closed := strings.Cut(s, "]")
	return closed && strings.HasPrefix(address, "[") && strings.Count(address, ":") >= 2
}
