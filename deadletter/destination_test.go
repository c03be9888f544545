package deadletter_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestACompactedOriginIsRefusedAndTheWayThatIsNamedWorks(t *testing.T) {
	for name, running := range map[string]bool{"the group is running": true, "the group is stopped": false} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				s.b.SetCompacted("T", true)
				s.b.Append("T", broker.Message{Key: []byte("k"), Value: []byte("old")})
				retry := errorpolicy.MoveMessage("R").MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Second))
				s.start((&recorder{err: assert.AnError}).handle, []string{"T"}, retry)()
				billing := new(recorder)
				if running {
					s.start(billing.handle, []string{"T"}, retry)
				}

				for _, req := range []deadletter.Request{redriveAll, forceAll, {Action: deadletter.Redrive, To: "T", Close: true}} {
					s.assertRefused(req, 1, "that its group reads, such as its retry topic")
				}
				assert.Equal(s, 1, s.do(deadletter.Request{Action: deadletter.Redrive, To: "R"}).Done)

				if time.Sleep(time.Minute); !running {
					s.start(billing.handle, []string{"T"}, retry)
				}
				require.Equal(s, 1, billing.calls())
				assert.Equal(s, s.b.Messages("T")[0].Position(), billing.seen[0].Origin())
				assert.Len(s, s.b.Messages("T"), 1)
				assert.Equal(s, 1, s.count(deadletter.Redriven))
			})
		})
	}
}

func TestAGroupWhoseMembersReadOtherTopicsIsRefusedAndAStoppedOneIsNot(t *testing.T) {
	inScene(t, func(s *scene) {
		s.failInBilling(20)
		assert.Equal(s, 20, s.plan(redriveAll).Count)

		billing := new(recorder)
		s.start(billing.handle, []string{"U"})
		s.assertRefused(redriveAll, 20, `"billing", no longer reads "T"`)
		assert.Contains(s, s.plan(forceAll).Warnings[0], `"billing" does not read "T"`)

		s.do(deadletter.Request{Action: deadletter.Redrive, To: "U"})
		time.Sleep(time.Minute)
		assert.Equal(s, 20, billing.calls())
	})
}

// rebalancing is a broker whose groups do not say what they read until a time.
type rebalancing struct {
	*memory.Broker
	until time.Time
}

func (b rebalancing) DescribeGroup(ctx context.Context, name string) (broker.Group, error) {
	g, err := b.Broker.DescribeGroup(ctx, name)
	if time.Now().Before(b.until) {
		g.Topics = nil
	}
	return g, err
}

func TestAGroupThatDoesNotSayWhatItReadsIsJudgedByItsCommits(t *testing.T) {
	inScene(t, func(s *scene) {
		s.failInBilling(1)
		stop := s.start(new(recorder).handle, []string{"T"})
		s.open(rebalancing{s.b, time.Now().Add(time.Hour)})
		assert.Equal(s, 1, s.plan(redriveAll).Count, "it has commits in no other topic")

		stop()
		s.b.Append("U", broker.Message{})
		s.start(new(recorder).handle, []string{"T", "U"})
		s.assertRefused(redriveAll, 1, "cannot tell whether its group")
		s.open(rebalancing{s.b, time.Now().Add(3 * time.Second)})
		assert.Equal(s, 1, s.plan(redriveAll).Count, "a short rebalance is waited for")
	})
}

func TestAPlanIsNotRunOnceItsDestinationWouldBeRefused(t *testing.T) {
	for reason, change := range map[string]func(*scene){
		"is compacted":    func(s *scene) { s.b.SetCompacted("T", true) },
		"no longer reads": func(s *scene) { s.start(new(recorder).handle, []string{"U"}) },
	} {
		inScene(t, func(s *scene) {
			s.failInBilling(3)
			plan := s.plan(redriveAll)
			change(s)
			_, err := plan.Run(s.Context(), "ana", nil)
			assert.ErrorContains(s, err, reason)
			assert.Len(s, s.b.Messages("T"), 3)
		})
	}
}

// unreadableSettings is a broker that does not let this client read a topic's settings.
type unreadableSettings struct{ *memory.Broker }

func (unreadableSettings) IsCompacted(context.Context, string) (bool, error) {
	return false, fmt.Errorf("%w: allow this client DescribeConfigs", errors.ErrUnsupported)
}

func TestADestinationThatMayBeCompactedIsRefusedUnlessForced(t *testing.T) {
	inScene(t, func(s *scene) {
		s.failInBilling(3)
		s.open(unreadableSettings{s.b})
		s.assertRefused(redriveAll, 3, "allow this client DescribeConfigs")
		s.assertRefused(deadletter.Request{Action: deadletter.Redrive, To: "T", Close: true}, 3, `"T" may be compacted`)

		assert.Contains(s, strings.Join(s.plan(forceAll).Warnings, "\n"), `if "T" is compacted`)
		assert.Equal(s, 3, s.do(forceAll).Done)
	})
}
