package mqtt_test

import (
	"os"
	"strings"
	"testing"

	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/mqtt"
)

// hiveScene is newScene on HiveMQ, which sends a session 50 messages at a time and
// queues 1,000 more.
func hiveScene(t *testing.T) *scene {
	t.Helper()
	return sceneOn(t, "MULLIGAN_HIVEMQ_URL", "hivemq.sh")
}

// rabbitScene is newScene on RabbitMQ's MQTT plug-in.
func rabbitScene(t *testing.T) *scene {
	t.Helper()
	return sceneOn(t, "MULLIGAN_AMQP_MQTT_URL", "rabbitmq.sh")
}

func sceneOn(t *testing.T, variable, script string) *scene {
	t.Helper()
	t.Parallel()
	url := os.Getenv(variable)
	if url == "" {
		missing := t.Skipf
		if os.Getenv("MULLIGAN_TEST_ALL") != "" {
			missing = t.Fatalf
		}
		missing(`%s is not set; first run: eval "$(scripts/%s start)"`, variable, script)
	}
	return sceneAt(t, strings.TrimPrefix(url, "mqtt://"))
}

func TestConformanceOnHiveMQ(t *testing.T)   { hiveScene(t).conforms(1_000_000) }
func TestConformanceOnRabbitMQ(t *testing.T) { rabbitScene(t).conforms(1 << 20) }

func (s *scene) conforms(maxBytes int) {
	brokertest.Run(s.t, func(*testing.T) brokertest.Fixture {
		return brokertest.Fixture{
			Broker: s.open(mqtt.Config{Member: "0"}), Peer: s.open(mqtt.Config{Member: "1"}), Sole: s.b,
			MaxBytes: maxBytes, CreateTopic: func(string, int) {},
		}
	})
}
