package console_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console"
)

var writes = []string{"do=redrive&scope=filter", "do=dismiss&scope=filter", "do=restore&scope=filter",
	"do=run", "do=cancel", "do=revise", "do=undo", "do=pause", "do=resume", "do=release"}

func TestByDefaultOnlyThisMachineIsAnswered(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		for _, name := range []string{"localhost", "LOCALHOST.:80", "127.0.0.1:8642", "[::1]:8642"} {
			assert.Equal(t, http.StatusOK, s.get("", host(name)).Code, name)
		}
		for why, change := range map[string]func(*http.Request){
			"another name":     host("rebound.example"),
			"a similar name":   host("localhost.rebound.example"),
			"a similar number": host("127.0.0.1.rebound.example"),
			"no name":          host(""),
			"another machine":  fromAfar,
			"a local proxy":    header("X-Forwarded-For", "192.0.2.7"),
			"an outer address": func(r *http.Request) {
				*r = *r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}))
			},
		} {
			p := s.get("", change)
			assert.Equal(t, http.StatusForbidden, p.Code, why)
			assert.NotContains(t, p.html, dead, why)
		}
	})
}

func TestAHookAloneOpensNoOtherAddress(t *testing.T) {
	cfg := console.Config{Authorize: func(*http.Request, console.Permission) (string, error) { return "ana", nil }}
	inBubble(t, cfg, func(t *testing.T, s *site) {
		assert.Equal(t, http.StatusForbidden, s.get("", fromAfar).Code)
	})
	cfg.Hosts = []string{" Admin.example:443"}
	inBubble(t, cfg, func(t *testing.T, s *site) {
		assert.Equal(t, http.StatusOK, s.get("", fromAfar, host("admin.example")).Code)
		assert.Equal(t, http.StatusForbidden, s.get("", fromAfar, host("other.example")).Code)
	})
}

func TestAMistakenConfigIsNamed(t *testing.T) {
	topic, err := deadletter.New(memory.New(), deadletter.Config{Topic: dead})
	require.NoError(t, err)
	for want, cfg := range map[string]console.Config{
		"Topic is nil":       {},
		"Consumers is nil":   {Topic: topic, Consumers: []*consumer.Consumer{nil}},
		"fewer than 16":      {Topic: topic, Token: "short"},
		"fewer than 16 char": {Topic: topic, Token: strings.Repeat(" ", 20)},
		"let anybody in":     {Topic: topic, Hosts: []string{"admin.example"}},
		"is no host":         {Topic: topic, Token: token, Hosts: []string{"https://admin.example"}},
	} {
		_, err := console.New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestATokenIsTradedForACookieThatExpires(t *testing.T) {
	inBubble(t, console.Config{Token: token + "\n"}, func(t *testing.T, s *site) {
		s.add(1, "boom")
		for _, p := range []page{
			s.get(""), s.get("?letter=0/0"), s.get("?token=" + token), s.get("", header("Authorization", "Bearer wrong")),
			s.post("token=wrong"), s.post("token="), s.post(writes[0]),
		} {
			assert.Equal(t, http.StatusUnauthorized, p.Code)
			assert.NotContains(t, p.html, dead)
			assert.NotContains(t, p.html, token)
		}
		assert.Zero(t, s.calls.Load(), "a stranger costs the broker nothing")
		assert.Equal(t, http.StatusOK, s.get("", fromAfar, host("any.example"), header("Authorization", "Bearer "+token)).Code)

		in := s.do(http.MethodPost, "?letter=0%2F0", "token=+"+token, header("Origin", "https://localhost:8642"))
		assert.Equal(t, "?letter=0%2F0", in.Header().Get("Location"))
		set := in.Header().Get("Set-Cookie")
		assert.Contains(t, set, "HttpOnly; Secure; SameSite=Lax")
		assert.NotContains(t, set, token)
		cookie, _, _ := strings.Cut(set, ";")
		assert.Equal(t, http.StatusOK, s.get("", fromAfar, header("Cookie", cookie)).Code)
		assert.Equal(t, http.StatusUnauthorized, s.get("", header("Cookie", strings.Replace(cookie, "=", "=9", 1))).Code)
		time.Sleep(13 * time.Hour)
		assert.Equal(t, http.StatusUnauthorized, s.get("", header("Cookie", cookie)).Code)
	})
}

func TestAnotherSiteCannotWrite(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(1, "boom")
		preview := s.post(writes[0], header("Sec-Fetch-Site", "same-origin"))
		for _, change := range []func(*http.Request){
			header("Sec-Fetch-Site", "cross-site"), header("Sec-Fetch-Site", "same-site"), header("Origin", "http://localhost:3000"),
		} {
			assert.Equal(t, http.StatusForbidden, s.press(preview, "do=run", change).Code)
		}
		assert.Contains(t, s.get(preview.link+"&do=run").text, "Redrive 1 letter?", "a link does nothing")
		assert.Empty(t, s.sent("orders"))
	})
}

func TestReadOnlyRefusesEveryWriteAndOffersNone(t *testing.T) {
	inBubble(t, console.Config{ReadOnly: true}, func(t *testing.T, s *site) {
		s.add(1, "boom")
		for _, form := range writes {
			assert.Contains(t, s.post(form).text, "Forbidden this console is read-only", form)
		}
		for _, link := range []string{"", "?letter=0/0"} {
			assert.Contains(t, s.get(link).text, "boom")
			assert.NotContains(t, s.get(link).html, `method="post" action="?" aria`)
			assert.NotContains(t, s.get(link).html, `name="do"`)
		}
	})
}

func TestTheHostAuthorizesEachStepAndNamesWhoTookIt(t *testing.T) {
	var logged strings.Builder
	may := func(who, what string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth(who, what) }
	}
	inBubble(t, console.Config{
		Logger: slog.New(slog.NewTextHandler(&logged, nil)),
		Authorize: func(r *http.Request, p console.Permission) (string, error) {
			if who, allowed, _ := r.BasicAuth(); strings.Contains(allowed, string(p)) {
				return who, nil
			}
			return "", errors.New("ask the on-call")
		},
	}, func(t *testing.T, s *site) {
		s.add(1, "boom")
		s.CreateTopic("elsewhere", 1)
		viewer, ana := may("bo", "view"), may("ana", "view redrive")
		preview := s.post(writes[0], ana)
		for _, link := range []string{"", "?letter=0/0", "?consumers", preview.link} {
			assert.Contains(t, s.get(link).text, "you may not view: ask the on-call")
			assert.NotContains(t, s.get(link).html, dead)
		}
		for _, form := range writes {
			assert.Equal(t, http.StatusForbidden, s.press(preview, strings.Replace(form, "undo", "run", 1), viewer).Code, form)
		}
		assert.Contains(t, s.press(preview, "do=revise&to=elsewhere", ana).text, "you may not divert")
		diverted := s.press(preview, "do=revise&to=elsewhere", may("cy", "view redrive divert"))
		assert.Contains(t, s.press(diverted, "do=run", ana).text, "you may not divert")
		assert.Empty(t, s.sent("orders"))

		s.press(preview, "do=run&note=fixed", ana)
		assert.Regexp(t, "Redriven by ana .* fixed", s.get("?letter=0/0", viewer).text)
		assert.Contains(t, logged.String(), "action=redrive topic=orders.dlq by=ana done=1")
	})
}

func TestEveryAnswerHasAStrictPolicy(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(1, "boom")
		for _, p := range []page{s.get(""), s.get("?letter=0/0"), s.get("?letter=x"), s.get("?asset=icon.svg"), s.get("", fromAfar), s.post(writes[0])} {
			policy := p.Header().Get("Content-Security-Policy")
			assert.Contains(t, policy, "default-src 'none'; script-src 'self'")
			assert.Contains(t, policy, "frame-ancestors 'none'")
			assert.NotContains(t, policy, "unsafe")
			assert.Equal(t, "nosniff", p.Header().Get("X-Content-Type-Options"))
			assert.NotRegexp(t, `<script>|<style| style=| on\w+=|(src|href)="(http|/)`, p.html)
		}
	})
}

func TestABadRequestIsRefusedWithItsCause(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(1, "boom")
		for want, p := range map[string]page{
			"the query is longer":    s.get("?error=" + strings.Repeat("x", 9000)),
			"the form is larger":     s.post("do=" + strings.Repeat("x", 70_000)),
			"takes GET and POST":     s.do(http.MethodDelete, "", ""),
			"no such file":           s.get("?asset=../pages/frame.html"),
			"is no time":             s.get("?since=yesterdayish"),
			"is not before until":    s.get("?since=1h&until=2h"),
			"is no cause":            s.get("?cause=12"),
			"is no state":            s.get("?state=gone"),
			"names no page":          s.get("?after=x"),
			"is no letter":           s.get("?letter=0"),
			"no record is there":     s.get("?letter=0/7"),
			"no longer has":          s.get("?action=old"),
			"beside a consumer":      s.get("?consumers"),
			"nothing that the":       s.post("do=view"),
			"no letter is selected":  s.post("do=redrive&scope=ticked"),
			"which letters it means": s.post("do=redrive&tick=0/0"),
			"is no place":            s.post("do=redrive&scope=ticked&tick=x"),
			"invalid URL escape":     s.post("do=redrive&scope=filter&cause=%zz"),
			"limit must be":          s.press(s.post(writes[0]), "do=run&limit=0"),
			"the note has":           s.press(s.post(writes[0]), "do=run&note="+strings.Repeat("x", 1001)),
		} {
			assert.Contains(t, p.text, want)
			assert.Equal(t, 4, p.Code/100, want)
		}
		assert.Empty(t, s.sent("orders"))
	})
}

func TestConsolesOnOneHostKeepTheirOwnCookies(t *testing.T) {
	name := func(token string) string {
		s := newSite(t, console.Config{Token: token}, memory.New())
		cookie, err := http.ParseSetCookie(s.do(http.MethodPost, "", field("token", token)).Header().Get("Set-Cookie"))
		require.NoError(t, err)
		return cookie.Name
	}
	assert.NotEqual(t, name(token+"-staging"), name(token+"-production"), "a browser keeps one cookie of a name for all ports")
}

func TestAProxyThatChangesTheHostIsToldWhatToDo(t *testing.T) {
	inBubble(t, console.Config{Token: token}, func(t *testing.T, s *site) {
		// Over plain HTTP a browser sends no Sec-Fetch-Site.
		p := s.do(http.MethodPost, "", field("token", token), header("Origin", "http://admin.example.com"))
		assert.Equal(t, http.StatusForbidden, p.Code)
		assert.Contains(t, p.text, "pass the Host header on")
	})
}
