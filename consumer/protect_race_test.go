//go:build race

package consumer_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
)

func TestARaceBuildReportsAHandlerThatWritesToAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, log := memory.New(), new(logbook)
		cfg := config(func(_ context.Context, m broker.Message) error { m.Key[0]++; return nil })
		cfg.Logger = log.logger()
		b.Append("T", keyed(3, 3)...)
		launch(t, b, cfg)
		time.Sleep(time.Second)
		assert.Contains(t, log.String(), `Clone the message first" group=test topic=T partition=0 offset=2`)
	})
}
