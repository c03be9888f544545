package amqp

import (
	"context"
	"crypto/tls"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

func TestURLsAreReadAsPeopleTypeThem(t *testing.T) {
	usual := node{host: "h", port: "5672", vhost: "/", user: "guest", password: "guest", heartbeat: 10 * time.Second}
	for text, change := range map[string]func(*node){
		"h":                                 func(*node) {},
		" \"AMQP://h:5672/\"\r\n":           func(*node) {},
		"amqp://h/%2F":                      func(*node) {},
		"amqp://h//":                        func(*node) {},
		"amqp://[::1]:1/shop":               func(n *node) { n.host, n.port, n.vhost = "::1", "1", "shop" },
		"amqp://u:p%40ss@h":                 func(n *node) { n.user, n.password = "u", "p@ss" },
		"amqp://u:p@/?#, 100%@h":            func(n *node) { n.user, n.password = "u", "p@/?#, 100%" },
		"amqp://u@h":                        func(n *node) { n.user, n.password = "u", "" },
		"amqp://h?heartbeat=30":             func(n *node) { n.heartbeat = 30 * time.Second },
		"amqps://h?auth_mechanism=EXTERNAL": func(n *node) { n.secure, n.port, n.external = true, "5671", true },
	} {
		b, err := New(Config{URLs: []string{text}})
		require.NoError(t, err, text)
		want := usual
		change(&want)
		assert.Equal(t, []node{want}, b.nodes, text)
	}
}

func TestSeveralNodesShareTheLogin(t *testing.T) {
	b, err := New(Config{URLs: []string{"amqps://old:old@a,b:1/v, amqps://c/v", "d/v"}, Username: "u", Password: "p", TLS: new(tls.Config)})
	require.NoError(t, err)
	var addresses []string
	for _, n := range b.nodes {
		addresses = append(addresses, n.String())
		assert.Equal(t, []any{"u", "p", true}, []any{n.user, n.password, n.secure})
	}
	assert.Equal(t, []string{"a:5671", "b:1", "c:5671", "d:5671"}, addresses)
}

func TestMistakesAreNamedWithoutThePassword(t *testing.T) {
	urls := func(all ...string) Config { return Config{URLs: all} }
	for want, cfg := range map[string]Config{
		"set URLs":                 urls(" "),
		"must begin with amqp://":  urls("http://u:secret@h"),
		"URL 2 has no host":        urls("h", "amqp://u:secret"),
		"has a port":               urls("amqp://u:secret@h:65536"),
		"has a parameter":          urls("amqp://h?password=secret"),
		"has a heartbeat":          urls("amqp://h?heartbeat=0"),
		"different virtual hosts":  urls("amqp://a/x", "amqp://b"),
		"but TLS is set":           {URLs: []string{"amqp://u:secret@h"}, TLS: new(tls.Config)},
		"Prefetch is 65536":        {Prefetch: 1 << 16},
		"DeliveryLimit is -2":      {DeliveryLimit: -2},
		"Heartbeat is 10ns":        {Heartbeat: 10},
		"has another meaning":      {KeyHeader: "CC"},
		`"dead" has no Exchange`:   {Targets: map[string]Target{"dead": {RoutingKey: "k"}}},
		`"dead" has a name longer`: {Targets: map[string]Target{"dead": {Exchange: strings.Repeat("x", 256)}}},
	} {
		_, err := New(cfg)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestAClosedBrokerConnectsToNothing(t *testing.T) {
	b, err := New(Config{URLs: []string{"queue.invalid"}})
	require.NoError(t, err)
	require.NoError(t, b.Close())
	assert.ErrorIs(t, broker.Send(context.Background(), b, broker.Message{Topic: "T"}), broker.ErrClosed)
	assert.NotImplements(t, (*broker.Log)(nil), b)
}

func FuzzURL(f *testing.F) {
	f.Add("amqp://u:", "@h:1/v?heartbeat=1")
	f.Add("amqps://[::1%25lo],", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		b, err := New(Config{URLs: []string{before + "s3cret" + after}})
		if err != nil {
			require.NotContains(t, err.Error(), "s3cret")
			return
		}
		for _, n := range b.nodes {
			require.NotEmpty(t, n.host)
			require.NotEmpty(t, n.vhost)
		}
	})
}
