package mqtt_test

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/integration_test/internal/relay"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func certificates(t *testing.T) (trusting, mutual *tls.Config) {
	t.Helper()
	dir := env(t, "CERTS")
	ca, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(ca))
	client, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.pem"), filepath.Join(dir, "client.key"))
	require.NoError(t, err)
	return &tls.Config{RootCAs: roots}, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{client}}
}

func TestMessagesFlowOverTLSAndWithAPassword(t *testing.T) {
	t.Parallel()
	trusting, mutual := certificates(t)
	for name, cfg := range map[string]mqtt.Config{
		"TLS":              {URL: env(t, "TLS_URL"), TLS: trusting},
		"mutual TLS":       {URL: env(t, "MTLS_URL"), TLS: mutual},
		"password":         {URL: env(t, "URL"), Username: "app", Password: "test-only"},
		"login in the URL": {URL: strings.Replace(env(t, "URL"), "//", "//app:test-only@", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			b, topic := mqtttest.Open(t, cfg), mqtttest.Unique()
			mqtttest.Keep(t, b, topic)
			mqtttest.Send(t, b, topic, "v")
			assert.Equal(t, []string{"v"}, mqtttest.Values(mqtttest.Drain(t, b, topic)))
		})
	}
}

func TestAWrongAddressPasswordOrCertificateIsNamedInTime(t *testing.T) {
	t.Parallel()
	trusting, _ := certificates(t)
	silent := relay.Start(t, strings.TrimPrefix(env(t, "URL"), "mqtt://"))
	silent.Set(relay.Silent)
	cases := map[string]mqtt.Config{
		"check the user name, the password": {URL: strings.Replace(env(t, "URL"), "//", "//app:wrong-secret@", 1)},
		"unknown authority":                 {URL: env(t, "TLS_URL")},
		"not elsewhere.test":                {URL: env(t, "TLS_URL"), TLS: &tls.Config{RootCAs: trusting.RootCAs, ServerName: "elsewhere.test"}},
		"certificate":                       {URL: env(t, "MTLS_URL"), TLS: trusting},
		"is TLS on at both ends":            {URL: strings.Replace(env(t, "TLS_URL"), "mqtts", "mqtt", 1)},
		"or at neither":                     {URL: env(t, "URL"), TLS: trusting},
		"no answer within":                  {URL: silent.Addr()},
	}
	began, running := time.Now(), make(map[string]*mqtttest.Running)
	for want, cfg := range cases {
		running[want] = mqtttest.Run(t, mqtttest.Open(t, cfg), consumer.Config{Topics: []string{"a"}})
	}
	for want, r := range running {
		require.ErrorContains(t, r.Result(), want)
		assert.NotContains(t, r.Result().Error(), "secret")
		t.Log(r.Result())
	}
	assert.Less(t, time.Since(began), 15*time.Second)
}

func TestAForbiddenWriteIsFinal(t *testing.T) {
	t.Parallel()
	b := mqtttest.Open(t, mqtt.Config{URL: env(t, "URL"), Username: "app", Password: "test-only"})
	assert.ErrorContains(t, broker.Send(t.Context(), b, broker.Message{Topic: "forbidden/a"}), "not authorized")
}
