package console

import (
	"bytes"
	"fmt"
	"html/template"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/printable"
	"github.com/mulligan/mulligan/internal/secret"
)

// The most bytes that are shown of a text from outside.
const (
	maxLine   = 300
	maxHeader = 2 << 10
	maxBlock  = 64 << 10
)

const noError = "(no error is recorded)"

// functions are the templates'. They put each text from outside through line,
// lines or field, which bound it and make its control characters visible. The
// first two also mask the URLs in what is no letter, such as a note or an error.
var functions = template.FuncMap{
	"line":   func(s string) string { return excerpt(secret.MaskURLs(s), maxLine) },
	"lines":  func(s string) string { return printable.Text(cut(secret.MaskURLs(s), maxBlock)) },
	"field":  func(b []byte) string { return field(b, maxHeader) },
	"number": func(n int) string { return humanize.Comma(int64(n)) },
	"offset": humanize.Comma,
	"count": func(n int, one, many string) string {
		return humanize.Comma(int64(n)) + " " + english.PluralWord(n, one, many)
	},
	"size":    func(b []byte) string { return humanize.Bytes(uint64(len(b))) },
	"half":    func(n int) int { return n / 2 },
	"percent": func(done, total int64) int64 { return 100 * done / max(1, total) },
	"place":   placeOf,
	"title":   title,
	"split":   strings.Split,
	"clock":   func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
	"ago":     ago,
}

// ago counts no seconds, or a page would never stand still.
func ago(t time.Time) string {
	if time.Since(t).Abs() < time.Minute {
		return "just now"
	}
	return humanize.Time(t)
}

// cut keeps whole characters.
func cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(s[limit]); back++ {
		limit--
	}
	return s[:limit] + "…"
}

// excerpt shares no memory with s.
func excerpt(s string, limit int) string { return strings.Clone(printable.Line(cut(s, limit))) }

// isText allows for the control characters that logs have.
func isText(b []byte) bool {
	return utf8.Valid(b) && !bytes.ContainsFunc(b, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\n\r\x1b", r) })
}

// field shows a key or a header's value, which may be binary.
func field(b []byte, limit int) string {
	if isText(b) {
		return excerpt(string(b[:min(len(b), limit+1)]), limit)
	}
	return cut(fmt.Sprintf("0x%x", b[:min(len(b), limit)]), limit)
}

func glimpse(b []byte) string { return field(b, maxLine/2) }

func placeOf(at broker.Position) string { return fmt.Sprintf("%d/%d", at.Partition, at.Offset) }

// title is for the console's own words.
func title(word any) string {
	s := fmt.Sprint(word)
	return strings.ToUpper(s[:1]) + s[1:]
}

func spanText(milli int64) string {
	units := []int64{day, hour, minute, second}
	i := 0
	for milli%units[i] != 0 {
		i++
	}
	return strings.TrimPrefix(english.Plural(int(milli/units[i]), []string{"day", "hour", "minute", "second"}[i], ""), "1 ")
}
