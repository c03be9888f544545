package amqp_test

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

	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/integration_test/internal/relay"
)

func mutualTLS(t *testing.T) *tls.Config {
	dir := need(t, "CERTS")
	authority, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	require.NoError(t, err)
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.pem"), filepath.Join(dir, "client.key"))
	require.NoError(t, err)
	cfg := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	require.True(t, cfg.RootCAs.AppendCertsFromPEM(authority))
	return cfg
}

func TestMutualTLSCarriesReadsAndWrites(t *testing.T) {
	for name, query := range map[string]string{"with a password": "", "as the login": "?auth_mechanism=external"} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			source, dead := s.queue("classic"), s.queue("classic")
			s.publish(source, numbered(1)...)
			s.run(s.broker(amqp.Config{URLs: []string{need(t, "TLS_URL") + query}, TLS: mutualTLS(t)}), source, failing, errorpolicy.MoveMessage(dead))
			s.holds(dead, 1)
		})
	}
}

func TestAWrongSettingIsNamedSoon(t *testing.T) {
	s := parallel(t)
	secure, trusted := need(t, "TLS_URL"), mutualTLS(t)
	link, silent := s.relayed()
	link.Set(relay.Silent)
	cases := map[string]amqp.Config{
		"refused the user name or the password": {URLs: []string{strings.Replace(s.url, "://", "://guest:hunter2@", 1)}},
		"vhost nowhere not found":               {URLs: []string{s.url + "/nowhere"}},
		"unknown authority":                     {URLs: []string{secure}},
		"certificate required":                  {URLs: []string{secure}, TLS: &tls.Config{RootCAs: trusted.RootCAs}},
		"does not speak TLS":                    {URLs: []string{strings.Replace(s.url, "amqp:", "amqps:", 1)}},
		"whether it needs amqps://":             {URLs: []string{strings.Replace(secure, "amqps:", "amqp:", 1)}},
		"no answer in":                          {URLs: silent, Password: "hunter2"},
	}
	began, members := time.Now(), make(map[string]*member)
	for want, cfg := range cases {
		members[want] = s.run(s.broker(cfg), "orders", passing)
	}
	for want, m := range members {
		require.ErrorContains(t, m.result(), want)
		assert.NotContains(t, m.result().Error()+m.logged(), "hunter2")
	}
	assert.Less(t, time.Since(began), 15*time.Second)
}

func TestMissingQueuesAreNamedOrCreated(t *testing.T) {
	s := parallel(t)
	source, dead := s.name(), s.name()
	err := s.run(s.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage(dead)).result()
	assert.ErrorContains(t, err, `queues ["`+source+`" "`+dead+`"] do not exist`)

	cfg := amqp.Config{CreateTopics: true, Targets: map[string]amqp.Target{"audit": {Exchange: "nowhere"}}}
	err = s.run(s.broker(cfg), source, failing, errorpolicy.MoveMessage("audit")).result()
	assert.ErrorContains(t, err, `exchange "nowhere"`)

	b := s.broker(amqp.Config{CreateTopics: true})
	s.publish(source, numbered(1)...)
	s.run(b, source, failing, errorpolicy.MoveMessage(dead)).called(1)
	s.holds(dead, 1)
}
