package errortext_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/internal/errortext"
)

func pattern(text, key string) string { return string(errortext.AppendPattern(nil, text, key)) }

func TestIDsAndNumbersAreTakenOut(t *testing.T) {
	for text, want := range map[string]string{
		"order 17 not found":                                                 "order # not found",
		"order ORD-2291 has -4.50 left":                                      "order # has # left",
		"no user 6ba7b810-9dad-11d1-80b4-00c04fd430c8":                       "no user #",
		"no user abcdefab-abcd-abcd-abcd-abcdefabcdef":                       "no user #",
		"dial tcp 10.0.3.17:5432: connection refused":                        "dial tcp #: connection refused",
		"expired at 2027-01-02 03:04:05.678 +0100":                           "expired at #",
		"timeout after 1.5s":                                                 "timeout after #",
		"timeout after 870µs":                                                "timeout after #",
		"items [1, 22, 333] are sold out":                                    "items [#] are sold out",
		"no customer cus_NffrFeUfNVHib":                                      "no customer #",
		"token QWERTYASDFGHZXCVBNM is spent":                                 "token # is spent",
		"mail to ana.maria+shop@mail.example.com bounced.":                   "mail to # bounced.",
		`Get "https://pay.example/v2/orders/8812": EOF`:                      `Get "https://pay.example/#/orders/#": EOF`,
		`user "alice" not found`:                                             `user "#" not found`,
		`strconv.Atoi: parsing "": invalid syntax`:                           `strconv.Atoi: parsing "#": invalid syntax`,
		`For input string: "abc"`:                                            `For input string: "#"`,
		`invalid character 'x' in the user's value`:                          `invalid character '#' in the user's value`,
		`got {"error":"card_declined", "type": "card"}`:                      `got {"error":"card_declined", "type": "card"}`,
		`no ["a1","b2", "c3"]`:                                               `no ["#"]`,
		"dial [2001:db8:a::ab]:80 from aa:1b:cc:4d:ee:0f":                    "dial [#]:# from #",
		"expired Mon Jan 04 10:00:00 UTC 2027":                               "expired # UTC #",
		"no session aZbKqLmNoPxRsTuVwXyQ":                                    "no session #",
		`s3: relation "orders_v2" lacks user_firstName on billing-7d9f-xkcd`: `s3: relation "orders_#" lacks user_firstName on billing-#`,
		"Bestellung 4711 ungültig":                                           "Bestellung # ungültig",
		`json: unknown field "colour"`:                                       `json: unknown field "colour"`,
		"ListenerExecutionFailedException: INSUFFICIENT_FUNDS":               "ListenerExecutionFailedException: INSUFFICIENT_FUNDS",
		"card_declined by @Listener":                                         "card_declined by @Listener",
		"":                                                                   "",
	} {
		assert.Equal(t, want, pattern(text, ""), text)
	}
}

func TestTheKeyIsAnID(t *testing.T) {
	assert.Equal(t, `account "#" is frozen, malice aside`, pattern(`account "alice" is frozen, malice aside`, "alice"))
	assert.Equal(t, "no account for #, or for #", pattern("no account for acme:José, or for acme:José", "acme:José"))
	assert.Equal(t, "# is frozen, malice aside", pattern("alice is frozen, malice aside", "alice"))
}

func TestLongTextsWithIDsOfUnlikeLengthsAgree(t *testing.T) {
	tail := strings.Repeat(" and so on", 200)
	assert.Equal(t, pattern("order 1"+tail, ""), pattern("order 123456"+tail, ""))
	head := strings.Repeat("Listener method ", 40)
	assert.NotEqual(t, pattern(head+"timeout"+tail, ""), pattern(head+"refused"+tail, ""))
}

func FuzzPattern(f *testing.F) {
	f.Add("mail a.1@b.c at 10:4 1µs @", "mail")
	f.Add("1.a@b 2+@.", "")
	f.Fuzz(func(t *testing.T, text, key string) {
		got := pattern(text, key)
		assert.LessOrEqual(t, len(got), min(2*len(text), 1024))
		assert.NotRegexp(t, `\d{4}`, got)
	})
}
