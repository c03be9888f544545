// Mqtt reads sensors from an MQTT broker, and keeps its dead letters in Kafka.
//
//	go run ./examples/mqtt -mqtt localhost:1883 -kafka localhost:9092
//	mosquitto_pub -q 1 -t sensors/7/reading -m '{"celsius":21.5}'
//	mosquitto_pub -q 1 -t sensors/7/reading -m 'not JSON'
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

type reading struct{ Celsius float64 }

func main() {
	url := flag.String("mqtt", "localhost:1883", "the MQTT broker's `URL`")
	brokers := flag.String("kafka", "localhost:9092", "Kafka's `host:port` list")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *url, *brokers, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, brokers string, out io.Writer) error {
	store := func(_ context.Context, m broker.Message, r reading) error {
		_, err := fmt.Fprintf(out, "%q: %.1f °C\n", m.Topic, r.Celsius)
		return err
	}

	devices, err := mqtt.New(mqtt.Config{URL: url})
	if err != nil {
		return err
	}
	defer devices.Close()

	// An MQTT topic with no subscriber keeps nothing, so dead letters go to Kafka.
	archive, err := kafka.New(kafka.Config{Brokers: []string{brokers}, CreateTopics: true})
	if err != nil {
		return err
	}
	defer archive.Close()

	c, err := consumer.New(devices, consumer.Config{
		Group:   "climate",
		Topics:  []string{"sensors/+/reading"},
		Order:   consumer.ByKey, // the key is the topic, so each sensor keeps its order
		Handler: consumer.JSON(store),
		OnError: errorpolicy.Chain(
			errorpolicy.Retry().MaxFailedAttempts(3),
			errorpolicy.MoveMessage("readings.dlq").Via(archive),
		),
	})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}
