package integration_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// token returns an unsigned JWT, which the broker takes until it expires.
func token(expires time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"exp":%.3f}`, saslUser, float64(expires.UnixMilli())/1000)
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// tokenCache renews a token of saslLifetime after a third of that, or else when
// it has lapsed.
type tokenCache struct {
	late    atomic.Bool
	mu      sync.Mutex
	expires time.Time
}

func (c *tokenCache) token(context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if left := time.Until(c.expires); left <= 0 || !c.late.Load() && left <= saslLifetime/3*2 {
		c.expires = time.Now().Add(saslLifetime)
	}
	return token(c.expires), nil
}

// If this failed, the tests below would prove nothing.
func TestTheBrokerEndsSASLSessionsAndRefusesOldTokens(t *testing.T) {
	s := newListenerScene(t, "SASL")
	dialer := kafkago.Dialer{SASLMechanism: mechanisms(t, saslPassword)[2]}
	seed, _, _ := strings.Cut(s.kafka.Brokers[0], ",")
	began := time.Now()
	conn, err := dialer.DialContext(s.ctx(), "tcp", seed)
	require.NoError(t, err)
	defer conn.Close()
	await(t, func() error {
		_, err := conn.Brokers()
		return unless(err != nil, "the session goes on")
	})
	assert.Greater(t, time.Since(began), saslLifetime-time.Second)

	s.kafka.SASL = kafka.OAuthBearer{Token: func(context.Context) (string, error) { return token(began), nil }}
	assert.ErrorContains(t, s.refusal(s.topic("orders", 1)), "refused the token")
}

func TestExpiringSASLSessionsCostNoMessageAndNoRebalance(t *testing.T) {
	slow(t)
	t.Parallel()
	for name, tc := range map[string]struct{ oauth, late bool }{
		"SCRAM":                          {},
		"tokens renewed in time":         {oauth: true},
		"tokens renewed when they lapse": {oauth: true, late: true},
	} {
		t.Run(name, func(t *testing.T) {
			const keys, partitions = 60, 6
			s := newListenerScene(t, "SASL")
			s.kafka.SASL, s.kafka.ClientID = mechanisms(t, saslPassword)[2], "member"
			var tokens tokenCache
			if tc.oauth {
				s.kafka.SASL = kafka.OAuthBearer{Token: tokens.token}
			}
			orders, later, dead := s.topic("orders", partitions), s.topic("later", partitions), s.topic("dead", partitions)
			var done tally
			var revoked, troubles atomic.Int64
			config := consumer.Config{
				Topics:  []string{orders},
				OnError: errorpolicy.Chain(viaRetryTopic(later, 1), errorpolicy.MoveMessage(dead)),
				Handler: func(_ context.Context, m broker.Message) error {
					if numberOf(m.Value)%7 == 0 {
						return errDeclined
					}
					done.add(m.Value)
					return nil
				},
				Observer: func(ev consumer.Event) {
					switch ev.Kind {
					case consumer.Revoked:
						revoked.Add(1)
					case consumer.BrokerUnavailable, consumer.CommitFailed, consumer.WriteFailed:
						troubles.Add(1)
						t.Log(ev.Kind, ev.Err)
					}
				},
			}
			group := s.watchGenerations()
			first, second := s.startWith(config), s.startWith(config)
			before := group.await("member", "member")
			revoked.Store(0)
			tokens.late.Store(tc.late) // not sooner: a refusal at the start ends Run

			stopTraffic := s.traffic(orders, keys, partitions)
			time.Sleep(saslLifetime + s.kafka.SessionTimeout + time.Second) // long enough to be evicted
			total := stopTraffic()
			s.awaitNoLag(orders, later)

			assert.Equal(t, before, group.await("member", "member"))
			assert.Zero(t, revoked.Load())
			assert.False(t, !tc.late && troubles.Load() > 0, "requests failed")
			first.stop()
			second.stop()
			assertOnceEach(t, total, done.numbers(), s.readNumbers(dead))
			t.Logf("%d messages, %d moves, %d failed requests, all in generation %d", total, s.size(later)+s.size(dead), troubles.Load(), before.number)
		})
	}
}

// renewToken keeps a fresh token in a file, as a sidecar does.
func (s *scene) renewToken() (file string) {
	file = filepath.Join(s.t.TempDir(), "token")
	renew := func() {
		assert.NoError(s.t, os.WriteFile(file+".new", []byte(token(time.Now().Add(saslLifetime))+"\n"), 0o600))
		assert.NoError(s.t, os.Rename(file+".new", file))
	}
	renew()
	var renewing sync.WaitGroup
	s.t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for pace := time.Tick(saslLifetime / 6); s.t.Context().Err() == nil; <-pace {
			renew()
		}
	})
	return file
}

func TestARedriveOutlastsItsSASLSessions(t *testing.T) {
	slow(t)
	program(t, "../cmd/mulligan") // while the test still runs alone
	t.Parallel()
	for name, flags := range map[string]func(*scene) []string{
		"SCRAM": func(s *scene) []string {
			file := filepath.Join(s.t.TempDir(), "password")
			require.NoError(s.t, os.WriteFile(file, []byte(saslPassword), 0o600))
			return []string{"--sasl", "scram-sha-512", "--sasl-user", saslUser, "--sasl-password-file", file}
		},
		"tokens from a command": func(s *scene) []string {
			return []string{"--sasl", "oauthbearer", "--sasl-token-command", fmt.Sprintf("cat %q", s.renewToken())}
		},
	} {
		t.Run(name, func(t *testing.T) {
			const letters = 800
			brokers := scripted(t, "SASL_BROKERS")
			s := newCommandScene(t)
			orders, dead := s.deadLetters(letters)
			s.kafka.Brokers = []string{brokers}
			login := flags(s.scene)

			began := time.Now()
			s.dlq(dead, append(login, "redrive", "--yes", "--rate", "100")...)

			require.Greater(t, time.Since(began), 2*saslLifetime)
			sent := map[string]int{}
			for _, value := range values(s.read(orders)) {
				sent[value]++
			}
			for n := range letters {
				require.Equal(t, 2, sent[fmt.Sprint(n)], "message %d and its one copy", n)
			}
			assert.Empty(t, s.dlq(dead, append(login, "list", "--json")...), "letters that the journal leaves open")
		})
	}
}
