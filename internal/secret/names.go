// Package secret masks credentials in what Mulligan shows or logs: those in
// URLs, and the values of well-known secret headers.
package secret

import (
	"slices"
	"strings"
)

// Mask stands in the place of a secret, whatever its length.
const Mask = "***"

// endings are how the names of secret headers and URL parameters end, as in
// Proxy-Authorization, X-Api-Key, client_secret and X-Amz-Security-Token.
var endings = []string{
	"authorization", "cookie", "token", "jwt", "secret", "signature", "credential", "credentials",
	"password", "passwd", "passphrase", "pwd",
	"apikey", "accesskey", "accountkey", "authkey", "functionskey", "privatekey", "secretkey", "subscriptionkey",
}

// shortParameters are secret only as the whole name of a URL parameter.
var shortParameters = []string{"auth", "key", "pass", "sig"}

// IsHeader reports whether a header of this name holds a secret. Case, hyphens,
// underscores and dots make no difference.
func IsHeader(name string) bool {
	last := len(name) - 1
	for last >= 0 && isSeparator(name[last]) {
		last--
	}
	return last >= 0 && slices.ContainsFunc(endingsByLastLetter[name[last]|0x20], func(ending string) bool { return endsWith(name, ending) })
}

// endingsByLastLetter spares most comparisons: the console asks about every header
// of every letter.
var endingsByLastLetter = func() (index [256][]string) {
	for _, ending := range endings {
		last := ending[len(ending)-1]
		index[last] = append(index[last], ending)
	}
	return index
}()

func isSeparator(c byte) bool { return c == '-' || c == '_' || c == '.' }

func isParameter(name string) bool {
	return IsHeader(name) || slices.ContainsFunc(shortParameters, func(short string) bool { return strings.EqualFold(name, short) })
}

// endsWith takes an ending of lower-case letters.
func endsWith(name, ending string) bool {
	left := len(ending)
	for i := len(name) - 1; i >= 0 && left > 0; i-- {
		switch c := name[i]; {
		case c|0x20 == ending[left-1]:
			left--
		case !isSeparator(c):
			return false
		}
	}
	return left == 0
}
