package integration_test

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/errorpolicy"
)

// As scripts/kafka.sh sets them.
const (
	saslUser, saslPassword = "app", "test-only"
	saslLifetime           = 3 * time.Second
)

func mechanisms(t *testing.T, password string) []sasl.Mechanism {
	t.Helper()
	all := []sasl.Mechanism{plain.Mechanism{Username: saslUser, Password: password}}
	for _, hash := range []scram.Algorithm{scram.SHA256, scram.SHA512} {
		mechanism, err := scram.Mechanism(hash, saslUser, password)
		require.NoError(t, err)
		all = append(all, mechanism)
	}
	return all
}

// newListenerScene returns a scene whose members use the SASL, TLS or MTLS ports.
func newListenerScene(t *testing.T, listener string) *scene {
	t.Helper()
	brokers := scripted(t, listener+"_BROKERS")
	s := newScene(t)
	s.kafka.Brokers = []string{brokers}
	return s
}

// trusting returns a TLS configuration that trusts the cluster, and may have a
// certificate that the cluster trusts.
func trusting(t *testing.T, withCertificate bool) *tls.Config {
	t.Helper()
	dir := scripted(t, "CERTS")
	ca, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	require.True(t, config.RootCAs.AppendCertsFromPEM(ca))
	if withCertificate {
		certificate, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.pem"), filepath.Join(dir, "client.key"))
		require.NoError(t, err)
		config.Certificates = []tls.Certificate{certificate}
	}
	return config
}

// assertMoves checks that a member reads, writes and commits on every broker,
// round after round for this long, with no rebalance and nothing to complain of.
func (s *scene) assertMoves(duration time.Duration) {
	s.t.Helper()
	orders, dead, h := s.topic("orders", 3), s.topic("dead", 3), s.failing()
	m := s.start(orders, h, errorpolicy.MoveMessage(dead))
	var sent []string
	pace := time.Tick(250 * time.Millisecond)
	for began := time.Now(); len(sent) == 0 || time.Since(began) < duration; <-pace {
		records := numbered(len(sent), len(sent)+3, 3)
		sent = append(sent, values(records)...)
		s.produce(orders, records...)
		s.awaitNoLag(orders)
	}
	m.stop()

	assert.ElementsMatch(s.t, sent, h.seen())
	assert.ElementsMatch(s.t, sent, values(s.read(dead)))
	assert.Empty(s.t, m.log.lines("unavailable"))
}

func TestSASLOutlastsItsSessions(t *testing.T) {
	t.Parallel()
	for _, mechanism := range mechanisms(t, saslPassword) {
		t.Run(mechanism.Name(), func(t *testing.T) {
			s := newListenerScene(t, "SASL")
			s.kafka.SASL = mechanism
			s.assertMoves(2*saslLifetime + time.Second)
		})
	}
}

func TestTLS(t *testing.T) {
	s := newListenerScene(t, "TLS")
	s.kafka.TLS = trusting(t, false)
	s.assertMoves(0)
}

func TestMutualTLS(t *testing.T) {
	s := newListenerScene(t, "MTLS")
	s.kafka.TLS = trusting(t, true)
	s.assertMoves(0)
}

func TestAWrongPasswordIsNamedAndNotShown(t *testing.T) {
	t.Parallel()
	for _, mechanism := range mechanisms(t, "mistyped") {
		t.Run(mechanism.Name(), func(t *testing.T) {
			s := newListenerScene(t, "SASL")
			s.kafka.SASL = mechanism

			err := s.refusal(s.topic("orders", 1))

			require.Error(t, err)
			assert.Regexp(t, `(?i)authentication`, err.Error())
			assert.NotContains(t, err.Error(), "mistyped")
		})
	}
}

func TestSettingsThatDoNotSuitTheListenerAreNamed(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		listener string
		tls      func(*testing.T) *tls.Config
		want     string
	}{
		"no SASL":               {"SASL", nil, "SASL"},
		"no TLS":                {"TLS", nil, "TLS"},
		"TLS to plain text":     {"SASL", func(t *testing.T) *tls.Config { return trusting(t, false) }, "TLS"},
		"an unknown authority":  {"TLS", func(*testing.T) *tls.Config { return &tls.Config{RootCAs: x509.NewCertPool()} }, "unknown authority"},
		"no client certificate": {"MTLS", func(t *testing.T) *tls.Config { return trusting(t, false) }, "certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newListenerScene(t, tc.listener)
			if tc.tls != nil {
				s.kafka.TLS = tc.tls(t)
			}

			assert.ErrorContains(t, s.refusal(s.topic("orders", 1)), tc.want)
		})
	}
}
