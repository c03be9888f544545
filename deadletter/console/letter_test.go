package console_test

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter/console"
)

// everywhere returns a letter with text in each place that a page shows.
func everywhere(text string) broker.Message {
	m := broker.Message{Key: []byte(text), Value: []byte(text)}
	for _, name := range []string{text, broker.HeaderFailureReason, broker.HeaderFailureType, broker.HeaderFailureStack,
		broker.HeaderFailurePolicy, broker.HeaderMessageID, broker.HeaderSourceTopic, broker.HeaderSourceGroup} {
		m.Headers = append(m.Headers, broker.Header{Key: name, Value: []byte(text)})
	}
	return m
}

func (s *site) allPages() []page {
	first := s.get("")
	cause := s.href(first, `cause-\w+`)
	return []page{first, s.get(cause), s.get("?letter=0/0"), s.get("?letter=0/0&as=text"), s.get("?letter=0/0&as=hex"), s.post(redriveAll + "&" + cause[1:])}
}

func TestAPayloadIsShownInItsBestForm(t *testing.T) {
	for value, want := range map[string]string{
		`{"a":[12345678901234567890,{ }],"b":"x, y"}`: "{\n  \"a\": [\n    12345678901234567890,\n    {}\n  ],\n  \"b\": \"x, y\"\n}",
		"plain\ntext":  "plain\ntext",
		"\x08\x01\x12": "00000000  08 01 12",
		"":             "Its value is empty",
	} {
		inBubble(t, console.Config{}, func(t *testing.T, s *site) {
			s.Append(dead, letter("k", value, "boom"))
			assert.Contains(t, strings.ReplaceAll(tag.ReplaceAllString(s.get("?letter=0/0").html, ""), "&#34;", `"`), want)
		})
	}
}

func TestTextStaysText(t *testing.T) {
	for _, text := range []string{"<img src=x>\"'\x1b[31m\u202e", "\"<img src=x>\u202e\u0085\"", "<img src=x>\xff\x00\u202e"} {
		inBubble(t, console.Config{}, func(t *testing.T, s *site) {
			s.Append(dead, everywhere(text))
			s.CreateTopic(text, 1)
			s.press(s.post("do=dismiss&scope=filter"), "do=run&"+field("note", text))
			s.press(s.post("do=restore&scope=filter&state=dismissed"), "do=run")
			for _, p := range append(s.allPages(), s.get("?"+field("letter", text))) {
				assert.NotContains(t, p.html, "<img src=x", p.link)
				assert.False(t, strings.ContainsAny(p.html, "\x00\x1b\u202e\u0085"), p.link)
				assert.True(t, utf8.ValidString(p.html), p.link)
				assert.Contains(t, p.html, `\u202e`, p.link)
			}
		})
	}
}

func TestAHugeLetterGivesPagesOfBoundedSize(t *testing.T) {
	for _, text := range []string{strings.Repeat("é<", 400_000), strings.Repeat("[", 9000) + strings.Repeat("]", 9000)} {
		inBubble(t, console.Config{}, func(t *testing.T, s *site) {
			m := everywhere(text)
			for i := range 5000 {
				m.Headers = append(m.Headers, broker.Header{Key: fmt.Sprint(i)})
			}
			s.Append(dead, m)
			for _, p := range s.allPages() {
				assert.Contains(t, p.html, "</html>")
				assert.Less(t, len(p.html), 1<<20, p.link)
			}
			assert.Contains(t, s.get("?letter=0/0&as=hex").text, "This is only its start")
		})
	}
}

func TestNothingGetsRoundTheMask(t *testing.T) {
	hide := func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("secret"), []byte("hidden")) }
	inBubble(t, console.Config{Mask: func(m broker.Message) (broker.Message, error) {
		copy(m.Value, hide(m.Value)) // in place
		m.Key = []byte("someone")
		for i := range m.Headers {
			m.Headers[i].Value = hide(m.Headers[i].Value)
		}
		return m, nil
	}}, func(t *testing.T, s *site) {
		m := letter("alice", "a secret", "no secret for alice")
		for _, name := range []string{"note", broker.HeaderFailureStack, broker.HeaderFailureType, broker.HeaderMessageID} {
			m.Headers = append(m.Headers, broker.Header{Key: name, Value: []byte("secret")})
		}
		s.Append(dead, m, letter("bob", "", "other"))
		for _, p := range s.allPages() {
			assert.NotRegexp(t, "secret|alice|73 65 63", p.html, p.link)
		}
		assert.Contains(t, s.get("").text, "no hidden for [key] a hidden")
		for _, guess := range []string{"error=secret", "error=alice", "key=alice", "id=secret"} {
			assert.Contains(t, s.get("?"+guess).text, " 0 open letters", guess)
			assert.Contains(t, s.post(redriveAll+"&"+guess).text, "There is nothing to redrive", guess)
		}

		s.press(s.post(redriveAll+"&error=hidden"), "do=run")
		require.Equal(t, []string{"alice"}, s.sent("orders"))
		assert.Equal(t, "a secret", string(s.Messages("orders")[0].Value))
	})
}

func TestAMaskThatFailsShowsNothing(t *testing.T) {
	for _, mask := range []func(broker.Message) (broker.Message, error){
		func(m broker.Message) (broker.Message, error) { return m, errors.New("cannot decode secret") },
		func(broker.Message) (broker.Message, error) { panic("secret") },
	} {
		inBubble(t, console.Config{Mask: mask}, func(t *testing.T, s *site) {
			s.Append(dead, letter("secret", "secret", "secret"))
			for _, p := range s.allPages() {
				assert.NotContains(t, p.html, "secret", p.link)
				assert.Contains(t, p.text, "withheld", p.link)
			}
		})
	}
}

func TestCausesAreThoseOfTheMaskedErrors(t *testing.T) {
	names := regexp.MustCompile("alice|bob")
	var unmasked string
	inBubble(t, console.Config{}, func(_ *testing.T, s *site) {
		s.Append(dead, letter("1", "", "no account for alice"))
		unmasked = s.href(s.get(""), `cause-\w+`)
	})
	inBubble(t, console.Config{Mask: func(m broker.Message) (broker.Message, error) {
		if len(m.Value) > 0 {
			return m, errors.New("cannot decode")
		}
		m.Headers[0].Value = names.ReplaceAll(m.Headers[0].Value, []byte("someone"))
		return m, nil
	}}, func(t *testing.T, s *site) {
		s.Append(dead, letter("0", "junk", "no account for alice"), letter("1", "", "no account for alice"), letter("2", "", "no account for bob"))
		first := s.get("")
		assert.Regexp(t, `Causes no account for someone 2 .* \(withheld.*\) 1 `, first.text)

		// A cause's id is a hash, with which anyone could check a guess.
		for _, p := range append(s.allPages(), s.get("?letter=0/1")) {
			assert.NotContains(t, p.html, strings.TrimPrefix(unmasked, "?cause="), p.link)
		}
		assert.Contains(t, s.get(unmasked).text, " 0 open letters")
		assert.Contains(t, s.post(redriveAll+"&"+unmasked[1:]).text, "There is nothing to redrive")

		s.press(s.post(redriveAll+"&"+s.href(first, `cause-\w+`)[1:]), "do=run")
		assert.Equal(t, []string{"1", "2"}, s.sent("orders"))
	})
}
