package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/mulligan/mulligan/bench/peer"
	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
)

func init() {
	register("mqtt", rig{
		title: "MQTT", messages: 200_000, fill: fillMQTT, clear: clearMQTT,
		peers: []queuePeer{{mulligan, peer.MulliganMQTT}, {"paho-client", peer.PahoClient}, {"paho-packets", peer.PahoPackets}},
	})
}

func isMulliganMQTT(s *trial.Spec) bool { return s.Peer == "mqtt/"+mulligan }

func fillMQTT(ctx context.Context, s *trial.Spec, values [][]byte) error {
	b, err := mqtt.New(mqtt.Config{URL: s.Brokers[0]})
	if err != nil {
		return err
	}
	defer b.Close()
	topics := []string{s.Moved}
	if isMulliganMQTT(s) {
		topics = append(topics, s.Topic)
	} else if err := subscribeBare(ctx, s); err != nil {
		return err
	}
	sub, err := b.Subscribe(ctx, broker.Request{Group: s.Group, Topics: topics})
	if err != nil {
		return err
	}
	if err := sub.Close(ctx); err != nil {
		return err
	}
	messages := make([]broker.Message, len(values))
	for i, v := range values {
		messages[i] = broker.Message{Topic: s.Topic, Key: []byte(s.Topic), Value: v}
	}
	return broker.Send(ctx, b, messages...)
}

func subscribeBare(ctx context.Context, s *trial.Spec) error {
	c, err := peer.DialPaho(ctx, s.Brokers[0], peer.BareSession(s), nil)
	if err != nil {
		return err
	}
	_, err = c.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: s.Topic, QoS: 1}}})
	return errors.Join(err, c.Disconnect(&paho.Disconnect{}))
}

func clearMQTT(ctx context.Context, s *trial.Spec) (left int, dead [][]byte, err error) {
	// The sessions end a second after this last use.
	b, err := mqtt.New(mqtt.Config{URL: s.Brokers[0], SessionExpiry: time.Second})
	if err != nil {
		return 0, nil, err
	}
	defer b.Close()
	// An empty message marks the end of each topic.
	if err := broker.Send(ctx, b, broker.Message{Topic: s.Topic}, broker.Message{Topic: s.Moved}); err != nil {
		return 0, nil, err
	}
	var rest [][]byte
	if isMulliganMQTT(s) {
		rest, err = takeMQTT(ctx, b, s.Group, s.Topic)
	} else {
		left, err = countBare(ctx, s)
	}
	dead, deadErr := takeMQTT(ctx, b, s.Group, s.Moved)
	return left + len(rest), dead, errors.Join(err, deadErr)
}

// takeMQTT returns a session's values before the mark.
func takeMQTT(ctx context.Context, b broker.Broker, group, topic string) (values [][]byte, err error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	c, err := consumer.New(b, consumer.Config{
		Group: group, Topics: []string{topic}, Logger: slog.New(slog.DiscardHandler),
		Handler: func(_ context.Context, m broker.Message) error {
			if len(m.Value) == 0 {
				stop()
			} else {
				values = append(values, m.Value)
			}
			return nil
		},
	})
	if err == nil {
		err = c.Run(running)
	}
	return values, errors.Join(err, ctx.Err())
}

func countBare(ctx context.Context, s *trial.Spec) (int, error) {
	n, total := 0, make(chan int, 1)
	c, err := peer.DialPaho(ctx, s.Brokers[0], peer.BareSession(s), func(p *paho.Publish) {
		if len(p.Payload) == 0 {
			total <- n
		}
		n++
	})
	if err != nil {
		return 0, err
	}
	end := &paho.Disconnect{Properties: &paho.DisconnectProperties{SessionExpiryInterval: new(uint32(0))}}
	select {
	case left := <-total:
		return left, c.Disconnect(end)
	case <-ctx.Done():
		return 0, errors.Join(ctx.Err(), c.Disconnect(end))
	}
}
