// Telemetry serves a consumer's metrics to Prometheus, and follows an order's
// trace into the dead-letter topic. With -listen it goes on serving.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/telemetry"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

var listen = flag.String("listen", "", "serve /metrics at this address, such as localhost:9464, until interrupted")

func main() {
	flag.Parse()
	exporter, err := prometheus.New(prometheus.WithoutScopeInfo())
	if err != nil {
		log.Fatal(err)
	}
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)))
	http.Handle("/metrics", promhttp.Handler())

	// Add sdktrace.WithBatcher and an exporter to send the spans somewhere.
	otel.SetTracerProvider(sdktrace.NewTracerProvider())

	var traces []string
	charge := func(ctx context.Context, m broker.Message) error {
		if string(m.Value) == "order 2" {
			traces = append(traces, trace.SpanContextFromContext(ctx).TraceID().String())
			return errors.New("card declined")
		}
		return nil
	}

	b := stage.Orders("alice", "order 1", "bob", "order 2", "carol", "order 3")
	c := stage.Consumer(b, consumer.Config{
		Handler:   charge,
		OnError:   errorpolicy.Chain(errorpolicy.Retry().MaxFailedAttempts(2), errorpolicy.MoveMessage("orders.dlq")),
		Telemetry: telemetry.New(telemetry.Config{}),
	})
	if *listen != "" {
		go func() { log.Fatal(http.ListenAndServe(*listen, nil)) }()
		log.Fatal(c.Run(context.Background()))
	}
	if err := stage.Settle(b, c); err != nil {
		log.Fatal(err)
	}

	traceparent := b.Messages("orders.dlq")[0].Headers.Get("traceparent")
	for i, id := range traces {
		fmt.Printf("attempt %d is in the dead letter's trace: %t\n", i+1, strings.Contains(traceparent, id))
	}
	page := httptest.NewRecorder()
	http.DefaultServeMux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "mulligan_moves_total") {
			fmt.Print(line)
		}
	}
}
