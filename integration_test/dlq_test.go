package integration_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/errorpolicy"
)

// deadLetters has the scene's group fail on n messages, whose values count up
// over 101 keys, and returns their origin and the dead-letter topic.
func (s *scene) deadLetters(n int) (orders, dead string) {
	s.t.Helper()
	orders, dead = s.topic("orders", 3), s.topic("dead", 3)
	var records []*kgo.Record
	for i := range n {
		records = append(records, &kgo.Record{Partition: int32(i % 101 % 3), Key: fmt.Append(nil, "k", i%101), Value: fmt.Append(nil, i)})
	}
	s.produce(orders, records...)
	m := s.start(orders, s.failing(), errorpolicy.MoveMessage(dead))
	s.awaitNoLag(orders)
	m.stop()
	require.Equal(s.t, n, s.size(dead))
	return orders, dead
}

func TestARedriveThatIsCutShortResumes(t *testing.T) {
	program(t, "../cmd/mulligan") // while the test still runs alone
	t.Parallel()                  // the run after the kill waits 30 s for the lease
	const letters = 40_000
	for signal, want := range map[os.Signal]struct{ exit, mostRepeats int }{
		os.Interrupt: {130, 0},
		os.Kill:      {-1, 16_384},
	} {
		t.Run(signal.String(), func(t *testing.T) {
			slow(t)
			s := newCommandScene(t)
			orders, dead := s.deadLetters(letters)
			var out strings.Builder
			first := s.command(dead, "redrive", "--yes", "--rate", "5000")
			first.Stdout, first.Stderr = &out, &out
			require.NoError(t, first.Start())
			s.awaitSize(orders, letters+20_000) // more than may be repeated
			require.NoError(t, first.Process.Signal(signal))
			require.Error(t, first.Wait())
			require.Equal(t, want.exit, first.ProcessState.ExitCode(), "%s", &out)
			if signal == os.Interrupt {
				assert.Contains(t, out.String(), "To resume, run the same command again")
			}
			require.Less(t, s.size(orders), 2*letters)

			s.dlq(dead, "redrive", "--yes")

			// A repeat goes back to an earlier letter, so order is that of each one's first copy.
			seen, last, repeats := map[int]bool{}, map[string]int{}, 0
			for _, r := range s.read(orders) {
				switch n, _ := strconv.Atoi(string(r.Value)); {
				case header(r, "x-redrive-count") == "":
				case seen[n]:
					repeats++
				default:
					require.LessOrEqual(t, last[string(r.Key)], n, "the order of %s", r.Key)
					seen[n], last[string(r.Key)] = true, n
				}
			}
			t.Logf("%d copies were repeated", repeats)
			assert.Equal(t, letters, len(seen)) //nolint:testifylint // Len would print them all
			assert.LessOrEqual(t, repeats, want.mostRepeats)
			assert.Contains(t, s.dlq(dead, "redrive", "--yes"), "0 letters redriven.")
		})
	}
}

func TestOnlyTheGroupThatFailedHandlesTheCopy(t *testing.T) {
	s := newCommandScene(t)
	orders, dead, shipping := s.topic("orders", 1), s.topic("dead", 1), s.as("shipping")
	var fixed atomic.Bool
	bills, parcels := s.handler(func(c call) error { return declineIf(c.value == "b" && !fixed.Load()) }), s.succeeding()
	s.start(orders, bills, retry(1), errorpolicy.MoveMessage(dead))
	shipping.start(orders, parcels, errorpolicy.MoveMessage(dead))
	s.send(orders, "a", "b", "c")
	s.awaitNoLag(orders)
	shipping.awaitNoLag(orders)
	fixed.Store(true)

	preview := s.dlq(dead, "redrive", "--yes")

	assert.Contains(t, preview, "addressed to "+s.group)
	assert.Contains(t, preview, "read by "+s.group+", "+shipping.group)
	s.awaitCommit(orders, 4)
	shipping.awaitCommit(orders, 4)
	assert.Equal(t, []string{"a", "b", "b", "c", "b"}, bills.seen())
	assert.Equal(t, []int{1, 1, 2, 1, 1}, bills.attempts())
	assert.Equal(t, []string{"a", "b", "c"}, parcels.seen())
}

func TestTheCommandsLeaveGroupsAlone(t *testing.T) {
	// It runs alone, so that any new group is the command's.
	s := commandScene{newSoloScene(t), program(t, "../cmd/mulligan")}
	orders, dead := s.deadLetters(30)
	auditor := s.as("auditor")
	auditor.commit(dead, 2)
	groups := func() map[string]map[string]int64 {
		listed, err := s.admin.ListGroups(s.ctx())
		require.NoError(t, err)
		all := map[string]map[string]int64{}
		for _, group := range listed.Groups() {
			all[group] = map[string]int64{}
			if strings.HasPrefix(group, s.prefix) {
				commits, err := s.admin.FetchOffsets(s.ctx(), group)
				require.NoError(t, err)
				for _, c := range commits.Sorted() {
					all[group][fmt.Sprint(c.Topic, "/", c.Partition)] = c.At
				}
			}
		}
		return all
	}
	before := groups()
	require.Len(t, before[s.group], 3)

	for _, args := range []string{"summary", "list", "show 0/0", "dismiss --yes", "restore --yes", "redrive --yes"} {
		s.dlq(dead, strings.Fields(args)...)
	}

	assert.Equal(t, 60, s.size(orders))
	after := groups()
	assert.Subset(t, before, after, "a group is new, or has other commits") // an earlier test's may have expired
	assert.Contains(t, after, s.group)
	assert.Contains(t, after, auditor.group)
}

// unsignedToken is what the brokers of scripts/kafka.sh take for OAUTHBEARER.
func unsignedToken(expires time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"app","exp":%d}`, expires.Unix())) + "."
}

func TestTheCommandLogsIn(t *testing.T) {
	certs := scripted(t, "CERTS")
	s := newCommandScene(t)
	orders, dead := s.deadLetters(1)
	token, expired := unsignedToken(time.Now().Add(time.Hour)), unsignedToken(time.Now().Add(-time.Hour))
	file := func(text string) string {
		name := filepath.Join(t.TempDir(), "secret")
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
		return name
	}
	trust := []string{"--tls-ca", filepath.Join(certs, "ca.pem")}
	user := func(mechanism string, more ...string) []string {
		return append([]string{"--sasl", mechanism, "--sasl-user", saslUser}, more...)
	}

	for _, tc := range []struct {
		listener     string
		flags        []string
		env, refusal string
	}{
		{"TLS", trust, "", ""},
		{"MTLS", slices.Concat(trust, []string{"--tls-cert", filepath.Join(certs, "client.pem"), "--tls-key", filepath.Join(certs, "client.key")}), "", ""},
		{"SASL", user("plain"), "PASSWORD=" + saslPassword, ""},
		{"SASL", user("SCRAM-SHA-256", "--sasl-password-file", file("\ufeff"+saslPassword+"\r\n")), "", ""},
		{"SASL", user("scram-sha-512"), "PASSWORD=" + saslPassword, ""},
		{"SASL", []string{"--sasl", "oauthbearer", "--sasl-extension", "cluster=one"}, "TOKEN=" + token, ""},
		{"SASL", []string{"--sasl", "oauthbearer", "--sasl-token-file", file(token + "\n")}, "", ""},
		{"SASL", []string{"--sasl", "oauthbearer", "--sasl-token-command", "echo " + token}, "", ""},

		{"TLS", []string{"--tls"}, "", "certificate"},
		{"SASL", user("scram-sha-512"), "PASSWORD=mistyped", "Authentication"},
		{"SASL", []string{"--sasl", "oauthbearer"}, "TOKEN=" + expired, "invalid_token"},
	} {
		secured := commandScene{s.with(func(c *kafka.Config) { c.Brokers = []string{scripted(t, tc.listener+"_BROKERS")} }), s.binary}
		cmd := secured.command(dead, append([]string{"redrive", "--yes", "--state", "all"}, tc.flags...)...)
		if tc.env != "" {
			cmd.Env = append(os.Environ(), "MULLIGAN_SASL_"+tc.env)
		}
		before := s.size(orders)

		out, err := cmd.CombinedOutput()

		if tc.refusal == "" {
			assert.NoError(t, err, "%v: %s", tc.flags, out)
			assert.Equal(t, before+1, s.size(orders), tc.flags)
		} else {
			assert.Equal(t, 1, cmd.ProcessState.ExitCode(), tc.flags)
			assert.Contains(t, string(out), tc.refusal)
			assert.NotRegexp(t, "mistyped|"+expired, string(out))
		}
	}
}
