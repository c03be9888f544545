package console

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	minToken    = 16
	sessionLife = 12 * time.Hour
)

// checkAccess also puts Token and Hosts in the form in which they are compared.
func (cfg *Config) checkAccess() error {
	given := cfg.Token != ""
	if cfg.Token = strings.TrimSpace(cfg.Token); given && len(cfg.Token) < minToken {
		return fmt.Errorf("console.Config: the token has fewer than %d characters; make one with `openssl rand -hex 16`", minToken)
	}
	if len(cfg.Hosts) > 0 && !given && cfg.Authorize == nil {
		return errors.New("console.Config: Hosts would let anybody in; set Token or Authorize too")
	}
	cfg.Hosts = slices.Clone(cfg.Hosts)
	for i, host := range cfg.Hosts {
		if cfg.Hosts[i] = hostname(host); cfg.Hosts[i] == "" || strings.ContainsAny(host, "/*") {
			return fmt.Errorf("console.Config: %q is no host; write a name such as admin.example.com", host)
		}
	}
	return nil
}

func hostname(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: strings.TrimSpace(hostPort)}).Hostname()), ".")
}

func loopback(hostPort string) bool {
	name := hostname(hostPort)
	addr, _ := netip.ParseAddr(name)
	return name == "localhost" || addr.IsLoopback()
}

// checkAddress refuses other machines, and pages whose own name was pointed at
// this one.
func (c *Console) checkAddress(r *http.Request) error {
	named := len(c.cfg.Hosts) > 0
	switch {
	case c.cfg.Token != "" && !named:
		return nil
	case !loopback(r.Host) && !slices.Contains(c.cfg.Hosts, hostname(r.Host)):
		return errors.New("the console does not answer to this host name; use localhost, or give the console a token or its host names")
	case !named && !local(r):
		return errors.New("the console answers only this machine; any other needs it to have a token")
	}
	return nil
}

// local is false for what a proxy on this machine says it has passed on.
func local(r *http.Request) bool {
	if at, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok && !loopback(at.String()) {
		return false
	}
	return loopback(r.RemoteAddr) && !slices.ContainsFunc(
		[]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip", "Via"},
		func(name string) bool { return r.Header.Get(name) != "" })
}

func (c *Console) authorize(r *http.Request, p Permission) (who string, err error) {
	if c.cfg.Authorize != nil {
		if who, err = c.cfg.Authorize(r, p); err != nil {
			return "", refuse(http.StatusForbidden, "you may not %s: %w", p, err)
		}
	}
	return cmp.Or(strings.TrimSpace(who), c.cfg.Operator), nil
}

// sign returns what only a holder of the token can work out.
func (c *Console) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(c.cfg.Token))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

// isToken compares digests, so that its time tells nothing, not even a length.
func (c *Console) isToken(text string) bool {
	return hmac.Equal([]byte(c.sign(strings.TrimSpace(text))), []byte(c.sign(c.cfg.Token)))
}

// cookieName differs by token, since consoles on one host share their cookies
// whatever their ports.
func (c *Console) cookieName() string {
	return "mulligan-" + c.sign("cookie")[:8]
}

func (c *Console) session(expiry string) string { return expiry + "." + c.sign("session "+expiry) }

func (c *Console) signedIn(r *http.Request) bool {
	if c.cfg.Token == "" {
		return true
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && c.isToken(token) {
		return true
	}
	return slices.ContainsFunc(r.CookiesNamed(c.cookieName()), func(cookie *http.Cookie) bool {
		expiry, _, _ := strings.Cut(cookie.Value, ".")
		seconds, _ := strconv.ParseInt(expiry, 10, 64)
		return hmac.Equal([]byte(cookie.Value), []byte(c.session(expiry))) && time.Now().Unix() < seconds
	})
}

// signIn trades the token for a cookie that does not hold it, and goes on to the
// page that was asked for.
func (c *Console) signIn(v *visit) {
	if !c.isToken(v.r.PostForm.Get("token")) {
		v.w.Header().Set("WWW-Authenticate", "Bearer")
		c.render(v, http.StatusUnauthorized, "signin", frame{Title: "Sign in", Body: v.r.PostForm.Has("token")})
		return
	}
	http.SetCookie(v.w, &http.Cookie{
		Name:     c.cookieName(),
		Value:    c.session(strconv.FormatInt(time.Now().Add(sessionLife).Unix(), 10)),
		MaxAge:   int(sessionLife.Seconds()),
		HttpOnly: true,
		Secure:   v.r.TLS != nil || strings.HasPrefix(v.r.Header.Get("Origin"), "https:"),
		SameSite: http.SameSiteLaxMode, // a shared link must open
	})
	v.redirect("?" + v.r.URL.Query().Encode())
}
