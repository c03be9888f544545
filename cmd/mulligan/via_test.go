package main

import (
	"context"
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func TestALetterGoesBackViaTheBrokerThatItCameFrom(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"mqtt": func(t *testing.T) string { return "mqtt://" + mqtttest.Start(t) },
		"kafka": func(t *testing.T) string {
			other, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
			require.NoError(t, err)
			t.Cleanup(other.Close)
			return "kafka://" + other.ListenAddrs()[0]
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, url := newCluster(t), start(t)
			open := func(address string) client {
				b, err := (&endpoint{addresses: []string{address}}).open()
				require.NoError(t, err)
				t.Cleanup(func() { b.Close() })
				return b
			}
			source := open(url)
			if name == "mqtt" {
				mqtttest.Keep(t, source, "orders")
			}
			mqtttest.Send(t, source, "orders", "order 1")
			r := mqtttest.Run(t, source, consumer.Config{
				Topics: []string{"orders"},
				Handler: func(_ context.Context, m broker.Message) error {
					if m.Headers.Get(broker.HeaderRedriveCount) == "" {
						return errors.New("not yet")
					}
					return nil
				},
				OnError: errorpolicy.Chain(errorpolicy.MoveMessage("dead").Via(open(c.addr))),
			})
			r.Await(1, consumer.Moved)

			without := c.dlq("redrive", "--yes")
			assert.Contains(t, without.out+without.remarks, "moved here from another broker")
			c.must("redrive", "--yes", "--via", url)

			r.Await(1, consumer.Handled)
			require.NoError(t, r.Stop())
			assert.Equal(t, []string{"order 1", "order 1"}, mqtttest.Values(r.Calls()))
			assert.Zero(t, c.size("orders"))
		})
	}
}

func TestAWrongViaIsNamedBeforeAnythingIsWritten(t *testing.T) {
	c := newCluster(t, fourLetters()...)
	web := httptest.NewTLSServer(nil) // whose certificate nobody trusts
	defer web.Close()

	got := c.dlq("redrive", "--yes", "--to", "orders", "--via", "mqtts://app:hunter2@"+web.Listener.Addr().String())

	assert.Equal(t, 1, got.exit)
	assert.Regexp(t, "--via: .*certificate", got.remarks)
	assert.NotContains(t, got.out+got.remarks, "hunter2")
	c.assertNothingWritten()
}
