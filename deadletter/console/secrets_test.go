package console_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter/console"
)

func letterWithSecrets() broker.Message {
	const address = "postgres://app:hunter@db/shop"
	m := letter(address, address, "dial "+address)
	for name, value := range map[string]string{"X-API-KEY": "hunter", "callback": address, broker.HeaderFailureStack: address} {
		m.Headers = append(m.Headers, broker.Header{Key: name, Value: []byte(value)})
	}
	return m
}

func TestSecretsAreOnNoPageAndInNoSearch(t *testing.T) {
	for _, cfg := range []console.Config{{}, {Mask: func(m broker.Message) (broker.Message, error) { return m, nil }}} {
		inBubble(t, cfg, func(t *testing.T, s *site) {
			s.Append(dead, letterWithSecrets())
			s.press(s.post("do=dismiss&scope=filter"), "do=run&"+field("note", "see https://hunter@wiki"))
			s.press(s.post("do=restore&scope=filter&state=dismissed"), "do=run")

			for _, p := range s.allPages() {
				assert.NotContains(t, p.html, "hunter", p.link)
			}
			assert.Contains(t, s.get("").html, "dial postgres://***@db/shop")
			assert.Contains(t, s.get("?error=db/shop").html, "letter=0")
			assert.NotContains(t, s.get("?error=hunter").html, "letter=0")
		})
	}
}

func TestARedriveByCauseSendsTheSecretsWhole(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		m := letterWithSecrets()
		s.Append(dead, m)

		s.press(s.post(redriveAll+"&"+s.href(s.get(""), `cause-\w+`)[1:]), "do=run")

		sent := s.Messages("orders")
		require.Len(t, sent, 1)
		assert.Equal(t, m.Value, sent[0].Value)
		assert.Equal(t, "hunter", sent[0].Headers.Get("X-API-KEY"))
	})
}

func TestAnActionChoosesByTheMaskedText(t *testing.T) {
	for search, sent := range map[string]int{"hunter": 0, "***@db": 1} {
		inBubble(t, console.Config{}, func(t *testing.T, s *site) {
			s.Append(dead, letterWithSecrets())
			s.press(s.post(redriveAll+"&"+field("error", search)), "do=run")
			assert.Len(t, s.Messages("orders"), sent, search)
		})
	}
}

func TestACauseTellsNothingOfAPassword(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.Append(dead, letter("a", "", "dial amqp://app:one!@mq"), letter("b", "", "dial amqp://app:two!@mq"))
		cause := s.href(s.get(""), `cause-\w+`)
		s.press(s.post(redriveAll+"&"+cause[1:]), "do=run")
		assert.Len(t, s.Messages("orders"), 2)
	})
}
