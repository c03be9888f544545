package kafka_test

import (
	"crypto/tls"
	"log"
	"os"

	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/mulligan/mulligan/broker/kafka"
)

func ExampleNew() {
	login, err := scram.Mechanism(scram.SHA512, "billing", os.Getenv("KAFKA_PASSWORD"))
	if err != nil {
		log.Fatal(err)
	}
	b, err := kafka.New(kafka.Config{
		Brokers:    []string{"kafka-1.example.com:9093", "kafka-2.example.com:9093"},
		TLS:        &tls.Config{}, // add RootCAs for a private CA, and Certificates for mutual TLS
		SASL:       login,
		OutOfRange: kafka.Fail(),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
}
