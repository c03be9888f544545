package integration_test

import (
	"encoding/binary"
	"errors"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker/kafka"
)

// hidingSettingsOf returns the same scene with its members behind a proxy that
// denies DescribeConfigs on one topic. The test clusters have no authorizer.
func (s *scene) hidingSettingsOf(topic string) *scene {
	p := &proxy{s: s, fronts: map[string]net.Listener{}, conns: map[net.Conn]bool{}}
	s.t.Cleanup(p.close)
	brokers, err := s.admin.ListBrokers(s.ctx())
	require.NoError(s.t, err)
	var seeds []string
	for _, b := range brokers {
		address := net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
		front, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(s.t, err)
		p.fronts[address], seeds = front, append(seeds, front.Addr().String())
		p.running.Go(func() {
			for client, err := front.Accept(); err == nil; client, err = front.Accept() {
				p.running.Go(func() { p.serveHiding(topic, client, address) })
			}
		})
	}
	return s.with(func(c *kafka.Config) { c.Brokers = seeds })
}

func (p *proxy) serveHiding(topic string, client net.Conn, address string) {
	release, _ := p.track(client)
	defer release()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	for {
		request, err := readFrame(client)
		if err != nil {
			return
		}
		response, err := p.exchange(server, request)
		if err == nil && kmsg.Key(binary.BigEndian.Uint16(request)) == kmsg.DescribeConfigs {
			response, err = denySettings(topic, int16(binary.BigEndian.Uint16(request[2:])), response)
		}
		if err != nil || writeFrame(client, response) != nil {
			return
		}
	}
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
