package consumertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing/synctest"
	"time"
)

// maxAttempts is where a message counts as failing without end.
const maxAttempts = 10_000

var errEndless = fmt.Errorf("a message has failed %d times", maxAttempts)

// Settle lets time pass until every message is settled and committed, or the
// consumer has ended. It fails the test if that takes longer than Patience, or
// if a message fails 10,000 times.
func (k *Kit) Settle() {
	k.t.Helper()
	if err := k.settle(); err != nil {
		k.t.Fatalf("the consumer never settled: %v", err)
	}
}

func (k *Kit) settle() error {
	deadline := time.Now().Add(k.Patience)
	for {
		synctest.Wait()
		if errors.Is(context.Cause(k.life), errEndless) {
			return errEndless
		}
		behind := slices.IndexFunc(k.topics, func(topic string) bool { return k.Broker.Lag(k.cfg.Group, topic) > 0 })
		if behind < 0 {
			return nil
		}
		if topic := k.topics[behind]; !time.Now().Before(deadline) {
			return fmt.Errorf("after %v, %q still has a lag of %d", k.Patience, topic, k.Broker.Lag(k.cfg.Group, topic))
		}
		select {
		case <-k.news:
		case <-k.ended:
			if !errors.Is(context.Cause(k.life), errEndless) {
				return nil
			}
		case <-time.After(min(time.Until(deadline), time.Minute)): // another member may have committed
		}
	}
}
