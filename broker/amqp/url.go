package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// node is one way into the cluster.
type node struct {
	host, port     string
	vhost          string
	user, password string
	secure         bool
	external       bool // it logs in by certificate
	heartbeat      time.Duration
}

// String leaves out the user and the password.
func (n node) String() string { return net.JoinHostPort(n.host, n.port) }

var (
	// Only a scheme starts another URL, since a password may have a comma.
	nextURL  = regexp.MustCompile(`(?i)[\s,;]+(amqps?://)`)
	scheme   = regexp.MustCompile(`^([A-Za-z+]+)://`)
	hostPort = regexp.MustCompile(`^(?:([\w.-]+)|\[([\w:.%]+)\])(?::(\d{1,5}))?$`)
)

// nodes reads the URLs as people type them. No error quotes one, because a mistake
// may put the password anywhere.
func (c Config) nodes() ([]node, error) {
	var all []node
	count := 0
	for _, list := range c.URLs {
		for text := range strings.SplitSeq(nextURL.ReplaceAllString(list, "\n$1"), "\n") {
			if text = strings.Trim(text, " \t\r,\"'\ufeff"); text == "" {
				continue
			}
			count++
			nodes, err := c.parseURL(text)
			if err != nil {
				return nil, fmt.Errorf("URL %d %w", count, err)
			}
			all = append(all, nodes...)
		}
	}
	if len(all) == 0 {
		return nil, errors.New("no broker address: set URLs")
	}
	for _, n := range all {
		if n.vhost != all[0].vhost {
			return nil, errors.New("the URLs name different virtual hosts; give each the same")
		}
	}
	return all, nil
}

func (c Config) parseURL(text string) ([]node, error) {
	n := node{secure: c.TLS != nil, heartbeat: c.Heartbeat}
	if found := scheme.FindStringSubmatch(text); found != nil {
		name := strings.ToLower(found[1])
		switch text, n.secure = text[len(found[0]):], name == "amqps"; {
		case name != "amqp" && !n.secure:
			return nil, errors.New("must begin with amqp:// or amqps://")
		case c.TLS != nil && !n.secure:
			return nil, errors.New("begins with amqp://, which is plain text, but TLS is set; use amqps://")
		}
	}
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		n.user, n.password, _ = strings.Cut(text[:at], ":")
		text = text[at+1:]
	}
	n.user, n.password = cmp.Or(c.Username, unescape(n.user), "guest"), cmp.Or(c.Password, unescape(n.password))
	if n.user == "guest" {
		n.password = cmp.Or(n.password, "guest")
	}
	text, query, _ := strings.Cut(text, "?")
	hosts, vhost, _ := strings.Cut(text, "/")
	if n.vhost = cmp.Or(unescape(vhost), "/"); len(n.vhost) > maxName {
		return nil, fmt.Errorf("has a virtual host longer than %d bytes", maxName)
	}
	if err := n.readQuery(query); err != nil {
		return nil, err
	}
	usualPort := "5672"
	if n.secure {
		usualPort = "5671"
	}
	var nodes []node
	for host := range strings.SplitSeq(hosts, ",") {
		found := hostPort.FindStringSubmatch(strings.TrimSpace(host))
		if found == nil {
			return nil, errors.New("has no host or host:port; the form is amqp://user:password@host:5672/vhost")
		}
		n.host, n.port = cmp.Or(found[1], unescape(found[2])), cmp.Or(found[3], usualPort)
		if port, err := strconv.ParseUint(n.port, 10, 16); err != nil || port == 0 {
			return nil, errors.New("has a port that is not between 1 and 65535")
		}
		nodes = append(nodes, n)
	}
	return nodes, nil
}

func (n *node) readQuery(query string) error {
	for pair := range strings.FieldsFuncSeq(strings.ToLower(query), func(r rune) bool { return r == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case name == "heartbeat":
			seconds, err := strconv.ParseUint(value, 10, 16)
			if err != nil || seconds == 0 {
				return errors.New("has a heartbeat that is not between 1 and 65535 seconds")
			}
			n.heartbeat = time.Duration(seconds) * time.Second
		case pair == "auth_mechanism=plain", pair == "auth_mechanism=external":
			n.external = value == "external"
		default:
			return errors.New("has a parameter other than heartbeat and auth_mechanism=plain or external; certificates are set apart")
		}
	}
	return nil
}

// unescape leaves text that is not percent-encoded as it is.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
