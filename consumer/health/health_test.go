package health_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/health"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
)

var errSecret = errors.New("secret")

func get(k *consumertest.Kit, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	health.Handler(k.Consumer).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

// probe returns the codes for live and ready, and whether it is degraded.
func probe(t *testing.T, k *consumertest.Kit) (live, ready int, degraded bool) {
	w := get(k, "/health/live")
	assert.NotContains(t, w.Body.String(), "secret")
	var report health.Report
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &report))
	return w.Code, get(k, "/ready").Code, report.Degraded
}

func TestOnlyAStopFailsLiveness(t *testing.T) {
	tripping, err := breaker.New(breaker.Config{Errors: []errorpolicy.Matcher{errorpolicy.Is(errSecret)}, Threshold: 1})
	require.NoError(t, err)
	for name, row := range map[string]struct {
		policy   errorpolicy.Policy
		breaker  *breaker.Breaker
		code     int
		degraded bool
	}{
		"all is well":          {errorpolicy.Skip(), nil, 200, false},
		"a copy is not due":    {errorpolicy.MoveMessage("R").RetryAfter(errorpolicy.Fixed(time.Hour)), nil, 200, false},
		"a message is stuck":   {errorpolicy.Retry(), nil, 200, true},
		"a message is held":    {errorpolicy.Stop().HoldLane(), nil, 200, true},
		"the breaker is open":  {errorpolicy.Skip(), tripping, 200, true},
		"the consumer stopped": {errorpolicy.Stop(), nil, 503, false},
	} {
		t.Run(name, func(t *testing.T) {
			consumertest.Run(t, consumer.Config{
				Topics:  []string{"T"},
				Handler: func(context.Context, broker.Message) error { return errSecret },
				OnError: errorpolicy.Chain(row.policy),
				Breaker: row.breaker,
			}, func(t *testing.T, k *consumertest.Kit) {
				k.Send("T", "secret")
				k.Advance(2 * time.Minute)
				live, ready, degraded := probe(t, k)
				assert.Equal(t, []int{row.code, row.code}, []int{live, ready})
				assert.Equal(t, row.degraded, degraded)

				_ = k.Shutdown()
				live, ready, _ = probe(t, k)
				assert.Equal(t, []int{row.code, 503}, []int{live, ready})
				assert.Equal(t, 404, get(k, "/health/").Code)
			})
		})
	}
}
