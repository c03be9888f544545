package mqtt

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/mulligan/mulligan/internal/mqttconn"
)

// errURL does not quote the URL, any part of which may be a password.
var errURL = errors.New("URL is not of the form mqtt://user:password@host:port, with no path; " +
	"a password with characters such as / ? # or % is best given as Password")

// dialer returns how c reaches the broker.
func (c Config) dialer() (*mqttconn.Dialer, error) {
	u, err := parseURL(c.URL)
	if err != nil {
		return nil, err
	}
	d := &mqttconn.Dialer{TLS: c.TLS.Clone(), Username: c.Username, Password: c.Password, KeepAlive: c.KeepAlive}
	switch u.Scheme {
	case "mqtt", "tcp":
	case "mqtts", "ssl", "tls":
		d.TLS = cmp.Or(d.TLS, new(tls.Config))
	default:
		return nil, fmt.Errorf("URL has the scheme %q; use mqtt://, or mqtts:// for TLS", u.Scheme)
	}
	port := "1883"
	if d.TLS != nil {
		port, d.TLS.ServerName = "8883", cmp.Or(d.TLS.ServerName, u.Hostname())
	}
	port = cmp.Or(u.Port(), port)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, errors.New("URL has a port that is not between 1 and 65535")
	}
	d.Address = net.JoinHostPort(u.Hostname(), port)

	name := u.User.Username()
	password, _ := u.User.Password()
	if name != "" && d.Username != "" || password != "" && d.Password != "" {
		return nil, errors.New("URL has a login, and so has Username or Password; give it once")
	}
	d.Username, d.Password = cmp.Or(d.Username, name), cmp.Or(d.Password, password)
	if !carries(d.Username) || max(len(d.Username), len(d.Password)) > maxText {
		return nil, errors.New("the user name has a control character, such as a newline, or the login is over 65535 bytes")
	}
	return d, nil
}

func parseURL(text string) (*url.URL, error) {
	if text = strings.TrimSpace(text); text == "" {
		return nil, errors.New("no broker address: set URL")
	}
	if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() {
		text = "[" + text + "]"
	}
	if !strings.Contains(text, "://") {
		text = "mqtt://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Path != "" && u.Path != "/" || strings.ContainsAny(text, "?#") || strings.ContainsAny(u.Hostname(), "[]") {
		return nil, errURL
	}
	if strings.Contains(u.Host, ",") {
		return nil, errors.New("URL lists several hosts; give one")
	}
	return u, nil
}
