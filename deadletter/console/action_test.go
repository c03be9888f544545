package console_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter/console"
	"github.com/mulligan/mulligan/errorpolicy"
)

const redriveAll = "do=redrive&scope=filter"

func TestWhatIsSentIsWhatWasPreviewed(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(2, "timeout")
		s.add(1, "declined")
		s.Append(dead, broker.Message{Key: []byte("stray")})
		assert.Contains(t, s.post(redriveAll).text, "1 refused: its headers do not say where it came from")

		preview := s.post(redriveAll + "&" + s.href(s.get(""), `cause-\w+`)[1:])
		assert.Regexp(t, `Redrive 2 letters\? cause timeout # .* orders billing none known 2 no group is known to read`, preview.text)
		s.add(1, "timeout")
		assert.Empty(t, s.sent("orders"))

		for range 2 {
			assert.Contains(t, s.press(preview, "do=run&limit=&to=&rate=").text, "2 letters redriven")
		}
		assert.Equal(t, []string{"key-0", "key-1"}, s.sent("orders"))
		assert.Contains(t, s.get("").text, "Open 3 Redriven 2")
	})
}

func TestOptionsAreNeverRunWithoutAPreview(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(3, "boom")
		s.CreateTopic("elsewhere", 1)
		assert.Regexp(t, `The preview failed .* "typo" .* Update the preview`, s.press(s.post(redriveAll), "do=revise&to=typo").text)

		again := s.press(s.post(redriveAll), "do=run&limit=2&to=elsewhere")
		assert.Regexp(t, `Redrive 2 letters\? .* elsewhere nobody .* 1 letter is over the limit`, again.text)
		assert.Empty(t, s.sent("elsewhere"))
		s.press(again, "do=run&limit=2&to=elsewhere")
		assert.Equal(t, []string{"key-0", "key-1"}, s.sent("elsewhere"))
		assert.Empty(t, s.sent("orders"))
	})
}

func TestUndoRestoresOnlyItsOwnDismissal(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(5, "boom")
		s.press(s.post("do=dismiss&scope=ticked&tick=0/1&tick=0/3"), "do=run")
		rest := s.press(s.post("do=dismiss&scope=filter"), "do=run")
		assert.Contains(t, s.get("").text, "Open 0 Redriven 0 Dismissed 5")

		assert.Contains(t, s.press(s.press(rest, "do=undo"), "do=run&limit=").text, "3 letters restored")
		assert.Regexp(t, "2 dismissed letters .*key-3 .*key-1 ", s.get("?state=dismissed").text)
		assert.Regexp(t, "Dead-lettered here .* Dismissed by console .* Restored by console", s.get("?letter=0/0").text)
	})
}

func TestOneActionRunsAtATimeAndCanBeCancelled(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(100, "boom")
		other := s.post("do=dismiss&scope=filter")
		slow := s.press(s.press(s.post(redriveAll), "do=revise&rate=1"), "do=run")
		time.Sleep(10 * time.Second)
		assert.Regexp(t, `under way .*\d of 100 letters`, s.get(slow.link).text)
		assert.Contains(t, s.get("").text, "console is running a redrive")
		assert.Equal(t, http.StatusConflict, s.press(other, "do=run").Code)
		for range 40 {
			s.post(redriveAll) // must not push the running one out
		}

		s.press(slow, "do=cancel")
		assert.Contains(t, s.later(slow.link).text, "Cancelled after 11 of 100 letters")
		assert.Contains(t, s.press(s.post(redriveAll), "do=run").text, "89 letters redriven")
		assert.Len(t, s.sent("orders"), 100)
	})
}

func TestACancelledOrOldPreviewCannotBeRun(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(1, "boom")
		cancelled, old := s.post(redriveAll), s.post(redriveAll)
		s.press(cancelled, "do=cancel")
		assert.Equal(t, http.StatusConflict, s.press(cancelled, "do=run").Code)
		time.Sleep(16 * time.Minute)
		assert.Equal(t, http.StatusNotFound, s.press(old, "do=run").Code)
		assert.Empty(t, s.sent("orders"))
	})
}

func TestCloseEndsAllThatIsUnderWay(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(3000, "boom")
		s.press(s.press(s.post(redriveAll), "do=revise&rate=1"), "do=run")
		s.change(func() { s.delay = time.Hour })
		s.get("")
		s.get("?error=boom")
		assert.Contains(t, s.post(redriveAll).text, "Working out the preview")

		require.NoError(t, s.Close())
		assert.Zero(t, s.scanning.Load())
		assert.Equal(t, http.StatusServiceUnavailable, s.get("").Code)
	})
}

// run runs a consumer of the orders until the test ends.
func run(t *testing.T, b *memory.Broker, handler consumer.Handler, steps ...errorpolicy.Policy) *consumer.Consumer {
	t.Helper()
	c, err := consumer.New(b, consumer.Config{
		Group: "billing", Topics: []string{"orders"}, Handler: handler, Order: consumer.ByKey,
		OnError: errorpolicy.Chain(append(steps, errorpolicy.MoveMessage(dead))...),
		Logger:  slog.New(slog.DiscardHandler), CommitInterval: 10 * time.Millisecond,
	})
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- c.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	return c
}

func TestAConsumerIsShownAndSteered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, fraud := memory.New(), errors.New("fraud")
		b.Append("orders", broker.Message{Key: []byte("k")})
		c := run(t, b, func(context.Context, broker.Message) error { return errors.Join(fraud, errors.New("by Mallory")) },
			errorpolicy.Stop().HoldLane().ApplyTo(errorpolicy.Is(fraud)))
		cfg := console.Config{Consumers: []*consumer.Consumer{c}}
		s := newSite(t, cfg, b)
		assert.Regexp(t, `billing Consuming .* orders/0/0 Held .*Mallory.* Breaker Closed .* 1. hold its lane .* 2. move to`, s.later("?consumers").text)
		cfg.Mask = func(m broker.Message) (broker.Message, error) { return m, nil }
		assert.NotContains(t, newSite(t, cfg, b).get("?consumers").html, "Mallory")

		assert.Contains(t, s.post("do=pause&consumer=0").text, "billing Paused")
		assert.True(t, c.Status().Paused)
		s.post("do=resume&consumer=0")
		assert.False(t, c.Status().Paused)
		assert.Equal(t, http.StatusBadRequest, s.post("do=pause&consumer=1").Code)

		synctest.Wait()
		const release = "do=release&consumer=0&topic=orders&how=next&place="
		assert.Equal(t, http.StatusConflict, s.post(release+"0/9").Code)
		s.post(release + "0/0")
		assert.Contains(t, s.later("").text, "1 open letter")

		s.press(s.post(redriveAll), "do=run")
		time.Sleep(time.Second)
		s.post(release + "0/1")
		assert.Contains(t, s.later("").text, "Came back")
		assert.Regexp(t, "Dead-lettered at 0/0 .* Redriven by console .* Dead-lettered here", s.get("?letter=0/1").text)
	})
}

func TestUndoLeavesWhatOthersDismissedMeanwhile(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(5, "boom")
		mine := s.post("do=dismiss&scope=filter")
		s.press(s.post("do=dismiss&scope=ticked&tick=0/1"), "do=run")
		assert.Regexp(t, "4 letters dismissed .* 1 skipped", s.press(mine, "do=run").text)

		undo := s.press(s.press(mine, "do=undo"), "do=revise&limit=9")
		assert.Contains(t, s.press(undo, "do=run").text, "4 letters restored")
		assert.Regexp(t, "1 dismissed letter .*key-1 ", s.get("?state=dismissed").text)
	})
}

func TestForceSaysAllThatItDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		b.Append("orders", broker.Message{})
		run(t, b, func(context.Context, broker.Message) error { return nil })
		s, m := newSite(t, console.Config{}, b), letter("k", "{}", "boom")
		m.Headers[2].Value = []byte("renamed")
		s.Append(dead, m)
		time.Sleep(time.Second)

		refused := s.post(redriveAll)
		assert.Regexp(t, `nothing to redrive .* no longer reads .* or force it.* Force: .*redriven too often, or whose group is gone`, refused.text)
		assert.Contains(t, s.press(refused, "do=revise&force=yes").text, "Redrive 1 letter?")
	})
}

func TestASecondConsoleNamesTheRunOfTheFirst(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, first *site) {
		first.add(20, "boom")
		second := newSite(t, console.Config{}, first.Broker)
		stale := second.post(redriveAll)
		first.press(first.press(first.post(redriveAll), "do=revise&rate=0.1"), "do=run")

		assert.Contains(t, second.press(stale, "do=run").text, `Waiting for the redrive that "console" began at 2000-01-01 00:00:00 UTC`)
		time.Sleep(time.Second)
		assert.Regexp(t, `Failed after 0 of 20 letters .* "console" began at .* is still running`, second.later(stale.link).text)
		time.Sleep(time.Hour)
		assert.Len(t, first.sent("orders"), 20)
	})
}

func TestATrialLeavesLettersOpenUnlessItClosesThemAndRestoreReopensThem(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(3, "boom")
		s.CreateTopic("trial", 1)
		trial := s.press(s.post(redriveAll), "do=revise&limit=1&to=trial")
		assert.Contains(t, trial.text, "1 letter stays open")
		s.press(trial, "do=run")
		assert.Contains(t, s.later("").text, "Open 3 Redriven 0")

		rest := s.press(s.post(redriveAll), "do=run&limit=&to=trial&close=yes")
		assert.Contains(t, rest.text, "1 letter was already sent to trial")
		s.press(rest, "do=run")
		assert.Contains(t, s.later("").text, "Open 1 Redriven 2")

		assert.Contains(t, s.get("?state=redriven").text, "Restore…")
		assert.Contains(t, s.press(s.post("do=restore&scope=filter&state=redriven"), "do=run").text, "2 letters restored")
	})
}
