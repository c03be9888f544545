package main

import (
	"context"
	"errors"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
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

func TestARedriveViaMQTTSaysThatDeliveryIsUnconfirmedAndHowToRepeatIt(t *testing.T) {
	letters := make([]*kgo.Record, 101)
	for i := range letters {
		letters[i] = deadLetter(strconv.Itoa(i), "orders", mqtttest.Group, "boom", time.Minute)
		letters[i].Headers = append(letters[i].Headers, kgo.RecordHeader{Key: broker.HeaderFailureSystem, Value: []byte("mqtt")})
	}
	c, url := newCluster(t, letters...), "mqtt://"+mqtttest.Start(t)
	source := mqtttest.Open(t, mqtt.Config{URL: url})
	mqtttest.Keep(t, source, "orders")
	redrive := func(args ...string) []string { return append([]string{"redrive", "--yes", "--via", url}, args...) }

	refused := c.dlq(redrive()...)
	assert.Equal(t, exitUsage, refused.exit)
	assert.Contains(t, refused.remarks, "101 letters over MQTT needs a rate or a limit")
	c.assertNothingWritten()

	assert.Equal(t, []any{true, true}, c.field("delivery_unconfirmed", redrive("--limit", "2")...))
	second := c.must(redrive("--limit", "3")...)
	assert.Regexp(t, `(?s)add --state redriven.*Warning: delivery is unconfirmed.* 100 a second.*3 letters redriven.\nDelivery is unconfirmed`, second.out)

	advice := regexp.MustCompile(`with (--state .*) in place of your filters`).FindStringSubmatch(second.remarks)
	require.NotNil(t, advice, second.remarks)
	c.must(redrive(strings.Fields("--limit 3 " + advice[1])...)...)
	assert.Equal(t, strings.Fields("0 1 2 3 4 2 3 4"), mqtttest.Values(mqtttest.Drain(t, source, "orders")))
}
