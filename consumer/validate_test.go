package consumer_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
)

func TestNewReportsEveryMistakeAtOnce(t *testing.T) {
	_, err := consumer.New(memory.New(), consumer.Config{
		Topics:      []string{"T", " "},
		Order:       consumer.ByKey,
		Concurrency: -1,
		OnError: chain(
			retryIn("R", time.Second),
			retry(1).Publish("R", notify),
			move("T").ApplyTo(is(errA)),
			skip().ApplyTo(),
			skip(),
			retry(1),
		),
		Routes: []consumer.Route{{Topics: []string{"T"}, Handler: consumer.JSON[int](nil)}},
	})
	require.Error(t, err)
	assert.Equal(t, []string{
		`consumer.Config:`,
		`Group is empty`,
		`Concurrency is negative`,
		`Handler is nil`,
		`Topics has an empty topic`,
		`OnError: step 4 (Skip): ApplyTo has no matchers`,
		`OnError: step 6 (Retry): unreachable, since step 5 (Skip) accepts every failure`,
		`OnError: step 1 (MoveMessage): RetryAfter lets later messages of a key overtake this one; use Retry to keep the order, or add OutOfOrder()`,
		`OnError: step 2 (Retry): publishes to "R", which this consumer reads`,
		`OnError: step 3 (MoveMessage): moves to "T", which this consumer reads, without end; add MaxFailedAttempts or RetryAfter`,
		`Routes[0].Handler is nil`,
		`Routes[0].Topics has "T", which is listed already`,
	}, strings.Split(err.Error(), "\n"))
}

func TestNewRefusesRoutesThatPassAMessageRoundForEver(t *testing.T) {
	h := new(spy).handle
	_, err := consumer.New(memory.New(), consumer.Config{Group: "g", Routes: []consumer.Route{
		{Topics: []string{"T"}, Handler: h, OnError: chain(move("U").MaxFailedAttempts(1))},
		{Topics: []string{"U"}, Handler: h, OnError: chain(move("T").MaxFailedAttempts(1))},
	}})
	assert.ErrorContains(t, err, `moves to "U", whose route moves messages back to this one`)
}

type impatientBroker struct{ broker.Broker }

func (impatientBroker) DrainLimit() time.Duration { return 6 * time.Second }

func TestTheDrainMustFitTheGroupsTimeouts(t *testing.T) {
	cfg := config(new(spy).handle)
	_, err := consumer.New(impatientBroker{}, cfg)
	require.NoError(t, err, "the default shrinks to fit")
	cfg.DrainTimeout = 6 * time.Second
	_, err = consumer.New(impatientBroker{}, cfg)
	assert.ErrorContains(t, err, "DrainTimeout (6s) must be shorter")
}

func TestAConsumerTellsItsGroupAndRoutes(t *testing.T) {
	cfg := config(new(spy).handle, retry(1), move("D"))
	cfg.Routes = []consumer.Route{{Topics: []string{"U", "V"}, Handler: cfg.Handler, OnError: chain(skip())}}
	c, err := consumer.New(memory.New(), cfg)
	require.NoError(t, err)

	c.Routes()[0].Topics[0] = "a caller's scribble"
	routes := c.Routes()
	assert.Equal(t, "test", c.Group())
	require.Len(t, routes, 2)
	assert.Equal(t, []string{"T"}, routes[0].Topics)
	assert.Equal(t, cfg.OnError.String(), routes[0].OnError.String())
	assert.Equal(t, []string{"U", "V"}, routes[1].Topics)
	assert.Equal(t, chain(skip()).String(), routes[1].OnError.String())
}
