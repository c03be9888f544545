package secret_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/internal/secret"
)

func TestCredentialsInURLsAreMasked(t *testing.T) {
	for text, want := range map[string]string{
		"dial postgres://app:hunter2@db:5432/shop: refused":        "dial postgres://***@db:5432/shop: refused",
		"redis://:hunter2@cache":                                   "redis://***@cache",
		"https://ghp_abc@git.example/x":                            "https://***@git.example/x",
		"https://sk_live_abc:@pay.example":                         "https://***@pay.example",
		"smtp://bob@corp.example:pa/ss@mail:25":                    "smtp://***@mail:25",
		"amqp://a:b@one,amqps://c:d@two and MONGODB+SRV://e:f@3":   "amqp://***@one,amqps://***@two and MONGODB+SRV://***@3",
		"amqp://app:123/456@mq":                                    "amqp://***@mq",
		"https://app:123#456@web":                                  "https://***@web",
		"amqp://app:p@ss/w?r#d@[::1]:5672":                         "amqp://***@[::1]:5672",
		"amqp://app:two words@mq failed for bob@corp.example":      "amqp://***@mq failed for bob@corp.example",
		`open 'amqp://app:p@ss it's@mq': ask bob@corp.example`:     `open 'amqp://***@mq': ask bob@corp.example`,
		`{"url":"amqp://app:pw@mq","mail":"bob@corp.example"}`:     `{"url":"amqp://***@mq","mail":"bob@corp.example"}`,
		`{"url":"https:\/\/app:pw@web\/?a=1\u0026key=abc"}`:        `{"url":"https:\/\/***@web\/?a=1\u0026key=***"}`,
		`"Get \"https://web/?token=abc\": EOF"`:                    `"Get \"https://web/?token=***\": EOF"`,
		"https://app:pw@api.example/users/bob@corp.example":        "https://***@api.example/users/bob@corp.example",
		"https://app:pw@web/?token=a@bc":                           "https://***@web/?token=***",
		"postgres://db:5432/shop?password=p@s&s&sslmode=require":   "postgres://db:5432/shop?password=***&sslmode=require",
		"get https://web/?page=2&API_KEY=abc: refused":             "get https://web/?page=2&API_KEY=***: refused",
		"https://s3/x?X-Amz-Signature=abc&sig=d#access_token=e":    "https://s3/x?X-Amz-Signature=***&sig=***",
		"https://web/cb#access_token=abc&state=1":                  "https://web/cb#access_token=***&state=1",
		"jdbc:sqlserver://db:1433;user=sa;password=pw;encrypt=yes": "jdbc:sqlserver://db:1433;user=sa;password=***;encrypt=yes",
		"https://web/?next=https://app:pw@other/":                  "https://web/?next=https://***@other/",
		"another program cut this: amqp://app:hunt":                "another program cut this: amqp://***",
	} {
		assert.Equal(t, want, secret.MaskURLs(text))
		assert.Equal(t, want, secret.MaskURLs(want), "a second time")
	}
}

func TestOtherTextStaysAndCostsNoMemory(t *testing.T) {
	for _, text := range []string{
		"", "://", "card 4111 declined: ask bob@corp.example", "read /var/lib/x: token=abc",
		"https://registry.example/@scope/name", "http://users:8080/find/bob@corp.example", "https://web?mail=bob@corp.example",
		"dial tcp://db:5432: refused for bob@corp.example", "postgres://db:5432/shop failed for bob@corp.example",
		"http://web: no answer for bob@corp.example", "http://[::1]:80/bob@corp.example", "kafka://one:9092,two:9092", "http://web:80",
		"http://one,http://two/@bob", "https://web/?monkey=1&keyword=2&token=", "file:///home/bob@corp/x", "pull docker://nginx:latest failed",
		`{"text":"see docker://nginx:latest","mail":"bob@corp.example"}`,
	} {
		assert.Equal(t, text, secret.MaskURLs(text))
		assert.Zero(t, testing.AllocsPerRun(5, func() { secret.MaskURLs(text) }), text)
	}
}

func TestNoPartOfAPasswordThatNetURLCannotParseIsLeft(t *testing.T) {
	for _, password := range []string{"zz/qq", "zz#qq", "zz?qq", "zz qq", "a%zzqq", `zz"qq/`, "zz@qq qq", "zz qq#", `zz\qq`} {
		_, err := url.Parse("postgres://app:" + password + "@db/shop")
		require.Error(t, err, password)
		assert.NotRegexp(t, "zz|qq", secret.MaskURLs(err.Error()), err)
	}
}

func TestSecretHeadersAreKnownInAnySpelling(t *testing.T) {
	for _, name := range []string{
		"Authorization", "PROXY-AUTHORIZATION", "cookie", "Set-Cookie", "X-Api-Key", "x_api_key", "apiKey", "X-Auth-Token",
		"X-Amz-Security-Token", "client.secret", "Ocp-Apim-Subscription-Key", "http_Authorization",
	} {
		assert.True(t, secret.IsHeader(name), name)
	}
	for _, name := range []string{"", "-", "key", "Idempotency-Key", "x-message-id", "traceparent", "author", "token-type", "ookie"} {
		assert.False(t, secret.IsHeader(name), name)
	}
}

// Quadratic work on a megabyte would take minutes.
func TestTimeIsLinear(t *testing.T) {
	for _, part := range []string{"a://b:c", "a://b:c ", "://[", "@a", ":1", "&a", "=", "?key=", "a:", "/", `"`, "a://?key=&"} {
		start := time.Now()
		secret.MaskURLs(`"x://u:p` + strings.Repeat(part, 1<<20/len(part)))
		assert.Less(t, time.Since(start), 10*time.Second, part)
	}
}

func FuzzNoPasswordIsLeft(f *testing.F) {
	f.Add("dial", "p@s/s?#:%'", "refused")
	f.Add("http://web/?a", `"`, "amqp://a:b@c")
	f.Fuzz(func(t *testing.T, before, odd, after string) {
		secret.MaskURLs(before + odd + after) // must not panic
		password := "SECRET" + odd + "SECRET"
		if strings.Contains(before+after, "SECRET") || strings.Contains(odd, ":/") || strings.Contains(odd, `:\`) ||
			strings.Contains(odd, "@") && strings.ContainsAny(odd, ".=") {
			t.Skip("the password holds what reads as another URL, a host or a parameter")
		}
		address := "amqp://app:" + password + "@mq/orders"
		assert.NotContains(t, secret.MaskURLs(fmt.Sprintf("%s %q: %s", before, address, after)), "SECRET")
		if !strings.ContainsAny(odd, "\" \t\r\n") {
			assert.NotContains(t, secret.MaskURLs(before+" "+address+" "+after), "SECRET")
		}
		doc, err := json.Marshal([]string{address, "bob@corp.example"})
		require.NoError(t, err)
		assert.JSONEq(t, `["amqp://***@mq/orders","bob@corp.example"]`, secret.MaskURLs(string(doc)))
	})
}

func BenchmarkMaskURLs(b *testing.B) {
	for name, text := range map[string]string{
		"no URL":   "step charge: after 3 attempts: card ending 4242 was declined: insufficient funds",
		"password": `step charge: dial "postgres://app:hunter2@db.example:5432/shop": connection refused`,
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				secret.MaskURLs(text)
			}
		})
	}
}
