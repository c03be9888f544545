package console

import (
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/mulligan/mulligan/internal/printable"
)

const (
	maxText   = 128 << 10 // of a payload, as it is shown
	maxHex    = 16 << 10
	maxTokens = 20_000
	maxIndent = 24
)

// payload is a value, laid out.
type payload struct {
	As     string // json, text or hex
	Forms  []string
	Tokens []token
	Cut    bool // only its start is shown
}

type token struct{ Class, Text string }

// layOut shows value in the form asked for if it has that, and else in its best.
func layOut(value []byte, as string) payload {
	p := payload{Forms: []string{"hex", "text"}}
	if json.Valid(value) && utf8.Valid(value) {
		p.Forms = []string{"json", "text", "hex"}
	} else if isText(value) {
		p.Forms = []string{"text", "hex"}
	}
	if p.As = p.Forms[0]; as == "text" || as == "hex" {
		p.As = as
	}
	switch p.As {
	case "json":
		p.Tokens, p.Cut = indent(value)
	case "text":
		p.Tokens, p.Cut = []token{{Text: printable.Text(string(value[:min(len(value), maxText)]))}}, len(value) > maxText
	default:
		p.Tokens, p.Cut = []token{{Text: hex.Dump(value[:min(len(value), maxHex)])}}, len(value) > maxHex
	}
	return p
}

var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s{}\[\],:"]+`)

// indent colours valid JSON, and changes only its white space. Unlike that of
// json.Indent, its output is bounded however deep the nesting is.
func indent(value []byte) (tokens []token, cut bool) {
	words := jsonToken.FindAllString(string(value[:min(len(value), maxText)]), maxTokens)
	depth := 0
	newline := func() string { return "\n" + strings.Repeat("  ", min(depth, maxIndent)) }
	for i, word := range words {
		next := token{Text: word}
		switch {
		case word == "{" || word == "[":
			depth++
			next.Text += newline()
		case word == "}" || word == "]":
			depth--
			next.Text = newline() + word
		case word == ",":
			next.Text += newline()
		case word == ":":
			next.Text += " "
		case word[0] == '{' || word[0] == '[':
			next.Text = word[:1] + word[len(word)-1:]
		case word[0] != '"':
			next.Class = "literal"
		case i+1 < len(words) && words[i+1] == ":":
			next = token{"name", printable.JSON(word)}
		default:
			next = token{"string", printable.JSON(word)}
		}
		tokens = append(tokens, next)
	}
	return tokens, len(value) > maxText || len(words) == maxTokens
}
