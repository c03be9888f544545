package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

var (
	errGatewayBusy  = errors.New("payment gateway is busy")
	errCardDeclined = errors.New("card declined")
)

func (n names) chain() errorpolicy.ErrorPolicyChain {
	busy := errorpolicy.Is(errGatewayBusy)
	return errorpolicy.Chain(
		errorpolicy.Retry().ApplyTo(busy).MaxFailedAttempts(2).
			Backoff(errorpolicy.Exponential(50*time.Millisecond, time.Second)),
		errorpolicy.MoveMessage(n.retry).ApplyTo(busy).MaxFailedAttempts(1).
			RetryAfter(errorpolicy.Fixed(time.Second)).OutOfOrder(),
		errorpolicy.MoveMessage(n.dead).Publish(n.failed, paymentFailed),
	)
}

// charge is the handler. It leaves a receipt on the broker, so that the report
// need not take the consumer's word for a success.
func (c *cluster) charge(ctx context.Context, m broker.Message, o order) error {
	if o.Declined {
		return errCardDeclined
	}
	if m.Attempt() <= o.BusyFor {
		return fmt.Errorf("charging %s: %w", o.ID, errGatewayBusy)
	}
	how := chargedAtOnce
	if m.Topic == c.names.retry {
		how = chargedLater
	} else if m.Attempt() > 1 {
		how = chargedOnRetry
	}
	receipt := &kgo.Record{Topic: c.names.receipts, Key: m.Key, Value: []byte(how)}
	return c.client.ProduceSync(ctx, receipt).FirstErr()
}

func paymentFailed(_ context.Context, f errorpolicy.Failure) (*broker.Message, error) {
	return &broker.Message{Key: f.Message.Key, Value: []byte(f.Err.Error())}, nil
}
