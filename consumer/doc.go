// Package consumer runs a handler on a broker's messages, and carries out what
// an error policy chain decides when the handler fails.
//
//	c, err := consumer.New(b, consumer.Config{
//		Group:   "billing",
//		Topics:  []string{"orders"},
//		Handler: consumer.JSON(charge),
//		OnError: errorpolicy.Chain(
//			errorpolicy.Retry().MaxFailedAttempts(3),
//			errorpolicy.MoveMessage("orders.dlq"),
//		),
//	})
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx)
//
// # Handlers run concurrently
//
// A handler must be safe for concurrent use unless [Config.Concurrency] is 1.
// [Order] says which messages never run side by side. Within one [Consumer], two
// attempts at one message never overlap.
//
// # Nothing is lost
//
// A message is settled when its handler returns nil, when the broker has
// confirmed its moved copy, or when a Skip drops it. The committed offset is
// that of the first unsettled message; a broker with no offsets gets an
// acknowledgement for each settled one. So delivery is at least once, and
// identity.Of gives the key that makes a handler idempotent.
//
// # Metrics and traces
//
// [Config.Observer] gets every [Event]. Package consumer/telemetry makes
// OpenTelemetry metrics and spans of them, through [Config.Telemetry].
//
// # Draining
//
// When Run's context ends, a rebalance begins or a policy stops the consumer,
// no further call starts and every wait ends. Running calls keep a live context
// for [Config.DrainTimeout]. One that succeeds is committed; one that fails
// spends no attempt and is left to the partition's next owner.
package consumer
