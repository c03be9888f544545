package pipeline_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/pipeline"
	ep "github.com/mulligan/mulligan/errorpolicy"
)

func TestNewRefusesANilOrZeroPipeline(t *testing.T) {
	var none *pipeline.Pipeline[int]
	for i, handler := range []consumer.Handler{
		pipeline.Handler(nil),
		pipeline.Handler(new(pipeline.Pipeline[broker.Message])),
		consumer.JSON(none.Handle),
		consumer.Decode(consumer.DecodeJSON[int], new(pipeline.Pipeline[int]).Handle),
	} {
		_, err := consumer.New(memory.New(), consumer.Config{Group: "g", Topics: []string{"T"}, Handler: handler})
		assert.ErrorContains(t, err, "Handler: the pipeline is nil or zero", i)
	}
	_, err := pipeline.New[int](nil)
	assert.ErrorContains(t, err, "the build function is nil")
}

func TestCheckingAHandlerRunsNoCodeOfTheUsers(t *testing.T) {
	p := must(t, func(b *builder, in number) {
		pipeline.Step(b, "charge", in, func(context.Context, int) (int, error) { t.Error("the step ran"); return 0, nil }, nil)
	})
	assert.NotNil(t, consumer.JSON(p.Handle))
	assert.NotNil(t, consumer.JSON(func(context.Context, broker.Message, int) error { t.Error("the handler ran"); return nil }))
}

func TestANilPipelineThatNewCannotSeeStopsTheConsumer(t *testing.T) {
	var none *pipeline.Pipeline[int]
	for _, policy := range []ep.Policy{ep.Skip(), ep.MoveMessage("D"), ep.Retry()} {
		consumertest.Run(t, consumer.Config{
			Topics:  []string{"T"},
			Handler: consumer.JSON(func(ctx context.Context, m broker.Message, n int) error { return none.Handle(ctx, m, n) }),
			OnError: ep.Chain(policy),
		}, func(t *testing.T, k *consumertest.Kit) {
			k.Send("T", "7", "8")
			assert.ErrorContains(t, k.Err(), "the pipeline is nil or zero")
			assert.LessOrEqual(t, k.Committed("T", 0), int64(0))
			assert.Empty(t, k.Broker.Messages("D"))
		})
	}
}
