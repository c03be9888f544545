// These tests run consumers on a real Mosquitto:
//
//	eval "$(scripts/mosquitto.sh start)"
//	go test ./integration_test/mqtt
//
// Without one they are skipped, or fail if MULLIGAN_TEST_ALL is set.
package mqtt_test

import (
	"context"
	"errors"
	"flag"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/integration_test/internal/relay"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so the number of cores is too low a default.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

func env(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv("MULLIGAN_MQTT_" + name)
	if value == "" {
		missing := t.Skipf
		if os.Getenv("MULLIGAN_TEST_ALL") != "" {
			missing = t.Fatalf
		}
		missing(`MULLIGAN_MQTT_%s is not set; first run: eval "$(scripts/mosquitto.sh start)"`, name)
	}
	return value
}

// scene is one test's source and dead-letter topic, which both keep messages.
type scene struct {
	t            *testing.T
	addr         string
	b            *mqtt.Broker
	source, dead string
}

func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return sceneAt(t, strings.TrimPrefix(env(t, "URL"), "mqtt://"))
}

func sceneAt(t *testing.T, addr string) *scene {
	t.Helper()
	s := &scene{t: t, addr: addr, source: mqtttest.Unique(), dead: mqtttest.Unique()}
	s.b = s.open(mqtt.Config{})
	mqtttest.Keep(t, s.b, s.source, s.dead)
	return s
}

// ownScene has a broker to itself, at a distance from the shared one's port, and
// returns how to give the script a command for it.
func ownScene(t *testing.T, distance int, args ...string) (s *scene, script func(...string)) {
	t.Helper()
	t.Parallel()
	base, err := strconv.Atoi(env(t, "PORT"))
	require.NoError(t, err)
	port := strconv.Itoa(base + distance)
	script = func(args ...string) {
		out, err := exec.Command("../../scripts/mosquitto.sh", append(args, "--port", port)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	script(append(args, "start")...)
	t.Cleanup(func() { script("stop") })
	return sceneAt(t, "127.0.0.1:"+port), script
}

func (s *scene) open(cfg mqtt.Config) *mqtt.Broker { return s.openAt(s.addr, cfg) }

// openAt accepts a move to any topic, as the tests read their dead letters from MQTT.
func (s *scene) openAt(addr string, cfg mqtt.Config) *mqtt.Broker {
	cfg.URL, cfg.AllowUnconfirmedMoves = addr, []string{"#"}
	return mqtttest.Open(s.t, cfg)
}

func (s *scene) relayed(cfg mqtt.Config) (*mqtt.Broker, *relay.Relay) {
	link := relay.Start(s.t, s.addr)
	return s.openAt(link.Addr(), cfg), link
}

type handler = func(context.Context, broker.Message) error

func (s *scene) run(b broker.Broker, h handler, policies ...errorpolicy.Policy) *mqtttest.Running {
	cfg := consumer.Config{Topics: []string{s.source}, Handler: h}
	if len(policies) > 0 {
		cfg.OnError = errorpolicy.Chain(policies...)
	}
	return mqtttest.Run(s.t, b, cfg)
}

func (s *scene) send(values ...string) { mqtttest.Send(s.t, s.b, s.source, values...) }

// left takes the values that a topic still holds.
func (s *scene) left(topic string) []string { return mqtttest.Values(mqtttest.Drain(s.t, s.b, topic)) }

// other returns paho's own client, which shares no connection code with Mulligan.
func (s *scene) other() *paho.Client {
	conn, err := net.Dial("tcp", s.addr)
	require.NoError(s.t, err)
	c := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(conn)})
	_, err = c.Connect(s.t.Context(), &paho.Connect{CleanStart: true, KeepAlive: 60})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = c.Disconnect(&paho.Disconnect{}) })
	return c
}

// sendAt publishes from another client.
func (s *scene) sendAt(qos byte, values ...string) {
	c := s.other()
	for _, v := range values {
		_, err := c.Publish(s.t.Context(), &paho.Publish{Topic: s.source, QoS: qos, Payload: []byte(v)})
		require.NoError(s.t, err)
	}
}

var errBad = errors.New("bad message")

func failing(context.Context, broker.Message) error { return errBad }

func rejecting(bad func(n int) bool) handler {
	return func(_ context.Context, m broker.Message) error {
		if n, _ := strconv.Atoi(string(m.Value)); bad(n) {
			return errBad
		}
		return nil
	}
}

func retry(times int, wait time.Duration) errorpolicy.Policy {
	return errorpolicy.Retry().MaxFailedAttempts(times).Backoff(errorpolicy.Fixed(wait))
}

func valuesOf(events []consumer.Event) (values []string) {
	for _, e := range events {
		values = append(values, string(e.Message.Value))
	}
	return values
}
