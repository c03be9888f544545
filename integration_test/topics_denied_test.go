package integration_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// hidingSettingsOf returns the same scene with its members behind a proxy that
// denies DescribeConfigs on one topic. The test clusters have no authorizer.
func (s *scene) hidingSettingsOf(topic string) *scene {
	proxied, p := s.proxied()
	p.hidden.Store(&topic)
	return proxied
}

func denySettings(topic string, version int16, frame []byte) ([]byte, error) {
	resp := &kmsg.DescribeConfigsResponse{Version: version}
	header := responseHeader(resp, frame[:4])
	err := resp.ReadFrom(frame[len(header):])
	for i := range resp.Resources {
		if r := &resp.Resources[i]; r.ResourceName == topic {
			r.ErrorCode, r.Configs = kerr.TopicAuthorizationFailed.Code, nil
		}
	}
	return resp.AppendTo(header), err
}

func TestATopicWhoseSettingsMayNotBeReadIsReportedAndItsDestinationKeepsEverything(t *testing.T) {
	s := newCreatingScene(t)
	orders, refunds, dead := s.topic("orders", 2, "retention.ms=60000"), s.topic("refunds", 1), s.name("dead")
	remote := s.hidingSettingsOf(orders)

	sub, notices := remote.subscribe([]string{orders, refunds}, moveTo(dead, orders, refunds))

	require.Len(t, notices, 1)
	require.Len(t, notices[orders], 1)
	assert.Contains(t, notices[orders][0], "DescribeConfigs")
	s.awaitPartitions(dead, 2)
	s.assertSettings(dead, map[string]string{"retention.ms": "-1", "retention.bytes": "-1"})

	session, err := sub.Join(s.ctx())
	require.NoError(t, err)
	require.Len(t, session.Claims(), 3)
	for _, c := range session.Claims() {
		assert.Equal(t, c.Topic == orders, c.RetentionUnknown, c.Topic)
		assert.Equal(t, c.Topic == orders, c.Retention == 0, c.Topic)
	}
	_, err = remote.newKafkaBroker().IsCompacted(s.ctx(), orders)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
