package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

func TestTheClustersDefaultsNeitherWeakenADestinationNorAreLowered(t *testing.T) {
	for name, c := range map[string]struct{ defaults, named map[string]string }{
		"small": {
			map[string]string{"retention.ms": "1000", "retention.bytes": "1000", "min.insync.replicas": "1"},
			map[string]string{"retention.ms": "604800000", "min.insync.replicas": "2"},
		},
		"large": {
			map[string]string{"retention.ms": "9000000000", "min.insync.replicas": "2"},
			map[string]string{"retention.ms": "9000000000"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, b := start(t, kafka.Config{CreateTopics: true})
			require.NoError(t, cluster.CreateTopic("T", 1, map[string]string{"retention.ms": "5000", "min.insync.replicas": "2"}))
			created := make(chan kmsg.CreateTopicsRequestTopic, 1)
			cluster.ControlKey(kmsg.CreateTopics.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
				req := r.(*kmsg.CreateTopicsRequest)
				if !req.ValidateOnly {
					created <- req.Topics[0]
					return nil, nil, false
				}
				cluster.KeepControl()
				res := &kmsg.CreateTopicsResponse{Version: req.Version, Topics: []kmsg.CreateTopicsResponseTopic{{Topic: "D"}}}
				for name, value := range c.defaults {
					res.Topics[0].Configs = append(res.Topics[0].Configs, kmsg.CreateTopicsResponseTopicConfig{Name: name, Value: &value})
				}
				return res, nil, true
			})

			_, err := b.Subscribe(t.Context(), broker.Request{Topics: []string{"T"}, Destinations: []broker.Destination{{Topic: "D", Sources: []string{"T"}}}})
			require.NoError(t, err)

			named := make(map[string]string)
			for _, config := range (<-created).Configs {
				named[config.Name] = *config.Value
			}
			c.named["retention.bytes"], c.named["cleanup.policy"], c.named["max.message.bytes"] = "-1", "delete", "1114124"
			assert.Equal(t, c.named, named)
		})
	}
}
