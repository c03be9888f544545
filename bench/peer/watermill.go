package peer

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/mulligan/mulligan/bench/trial"
)

// Watermill is a router with the PoisonQueue and Retry middleware.
func Watermill(ctx context.Context, t *trial.Trial) error {
	cfg := kafka.DefaultSaramaSyncPublisherConfig()
	cfg.Version = sarama.V3_6_0_0
	cfg.Producer.RequiredAcks = sarama.WaitForAll
	cfg.Consumer.IsolationLevel = sarama.ReadCommitted
	cfg.Consumer.Offsets.Initial = sarama.OffsetOldest
	cfg.Consumer.MaxWaitTime = 100 * time.Millisecond
	cfg.Consumer.MaxProcessingTime = time.Minute
	cfg.ChannelBufferSize = 4096

	logger := watermill.NopLogger{}
	keepKey := kafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
		key, _ := kafka.MessageKeyFromCtx(m.Context())
		return string(key), nil
	})
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: t.Brokers, Marshaler: keepKey, OverwriteSaramaConfig: cfg}, logger)
	if err != nil {
		return err
	}
	defer publisher.Close()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: t.Brokers, ConsumerGroup: t.Group, Unmarshaler: keepKey, OverwriteSaramaConfig: cfg,
	}, logger)
	if err != nil {
		return err
	}
	defer subscriber.Close()

	poison, err := middleware.PoisonQueue(confirming{publisher, t}, t.Moved)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddMiddleware(poison, middleware.Retry{MaxRetries: trial.Tries - 1}.Middleware)
	router.AddConsumerHandler("orders", t.Topic, subscriber, func(m *message.Message) error {
		partition, _ := kafka.MessagePartitionFromCtx(m.Context())
		return t.Handle(int(partition), m.Payload, 0)
	})

	// A router that closes drops the acks still on their way.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(100*time.Millisecond, stop) })
	return router.Run(running)
}

type confirming struct {
	message.Publisher
	trial *trial.Trial
}

func (c confirming) Publish(topic string, messages ...*message.Message) error {
	err := c.Publisher.Publish(topic, messages...)
	if err == nil {
		c.trial.Confirm(int64(len(messages)))
	}
	return err
}
