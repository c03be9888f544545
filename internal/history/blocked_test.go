package history_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/mulligan/mulligan/internal/history" //nolint:revive // the stories read better so
)

// The steps of refusingSpec.
const (
	toRetryTopic = iota + 1
	toSource
	skipA
	moveB
	moveAny
	skipAny
)

// refusingSpec starts with two moves whose copies come back to the route.
func refusingSpec() Spec {
	return Spec{Order: ByKey, CrashGuard: true, Routes: []Route{{Topics: []string{"T"}, Chain: []Step{
		{Action: MoveToRetry, Topic: "R", ApplyTo: A | Panic | Goexit},
		{Action: Move, Topic: "T", ApplyTo: A},
		{Action: Skip, ApplyTo: A | C, Publish: []string{"N"}},
		{Action: Move, Topic: "D", ApplyTo: A | B | Crashed, Publish: []string{"N", "N2"}},
		{Action: Move, Topic: "D2", Exclude: Goexit},
		{Action: Skip},
	}}}}
}

func (s *story) refuse(kind Kind, topic string) *story {
	return s.add(kind, 0, Event{Topic: topic, Err: "too large", Refused: true})
}

func (s *story) step(kind Kind, number int) *story { return s.add(kind, 0, Event{Step: number}) }
func (s *story) readInLane(id int) *story          { return s.add(Read, id, Event{Record: Record{Key: 1}}) }
func (s *story) done(id int) *story                { return s.add(Returned, id, Event{Size: 1, Outcome: Done}) }
func (s *story) letter() *story                    { return s.copy("D", "0,0,0,1,0,0") }
func (s *story) publish(topic string) *story       { return s.to(Publishing, topic).to(Published, topic) }
func (s *story) blockCopy() *story                 { return s.refuse(Copied, "D").to(BlockedByWrite, "D") }

func (s *story) failHook() *story {
	return s.note(HookBegan, 0).add(HookReturned, 0, Event{Err: "failed"})
}

// Message 0 has 1, 3 and 4 behind it in its lane.
func longLane() *story      { return tell(0).readInLane(3).readInLane(4) }
func decidedToMove() *story { return longLane().fail(1, B).decide(moveB) }
func writingLetter() *story { return decidedToMove().letter() }
func letterRefused() *story { return writingLetter().blockCopy() }
func filterPanicked() *story {
	return longLane().fail(1, B).note(FilterPanicked, 0).note(BlockedByHook, 0)
}

// notificationRefused has its letter and one of two notifications confirmed.
func notificationRefused() *story {
	return writingLetter().to(Copied, "D").publish("N").to(Publishing, "N2").refuse(Published, "N2").to(BlockedByWrite, "N2")
}

func retryCopyRefused(class Class) *story {
	s := longLane().fail(1, class).decide(toRetryTopic)
	return s.add(Copying, 0, Event{Topic: "R", Record: Record{Key: 1, Failures: 1, Counts: "1,0,0,0,0,0", Due: 1}}).refuse(Copied, "R")
}

// nextOwner fails message 0 again.
func (s *story) nextOwner(class Class, step int) *story {
	return s.assign("b", 0).fail(1, class).decide(step)
}

func afterCrashes(n int) *story {
	s := tell(0)
	for range n {
		s.assign("a", 0)
	}
	return s
}

// verdicts has stories, each with the rule that its last event breaks, if any.
type verdicts map[string]struct {
	rule  Rule
	story *story
}

func (v verdicts) check(t *testing.T, spec Spec) {
	t.Helper()
	for name, c := range v {
		t.Run(name, func(t *testing.T) {
			violations := c.story.check(spec).Violations
			if c.rule == "" {
				assert.Empty(t, violations)
			} else if assert.NotEmpty(t, violations) {
				assert.Equal(t, c.rule, violations[0].Rule, violations[0].Text)
				assert.Equal(t, c.story.events[len(c.story.events)-1], violations[0].At, violations[0].Text)
			}
		})
	}
}

func TestAWriteIsRepeatedOnlyAfterItsRefusalAndABackoff(t *testing.T) {
	verdicts{
		"a refused copy":         {"", letterRefused().wait(time.Second).letter().to(Copied, "D").publish("N").publish("N2").commit(1)},
		"a refused notification": {"", notificationRefused().wait(time.Second).publish("N2").commit(1)},

		"a copy with no answer":            {Write, writingLetter().wait(time.Second).letter()},
		"a copy that failed for all":       {Write, writingLetter().add(Copied, 0, Event{Topic: "D", Err: "denied"}).wait(time.Second).letter()},
		"a copy that is not yet blocked":   {Write, writingLetter().refuse(Copied, "D").wait(time.Second).letter()},
		"a confirmed copy":                 {Write, notificationRefused().wait(time.Second).letter()},
		"a confirmed copy, after TryNow":   {Write, notificationRefused().step(Released, 0).fail(2, B).decide(moveB).letter()},
		"a confirmed notification":         {Write, notificationRefused().wait(time.Second).to(Publishing, "N")},
		"a copy with no backoff":           {Early, letterRefused().wait(499 * time.Millisecond).letter()},
		"a notification with no backoff":   {Early, notificationRefused().to(Publishing, "N2")},
		"a commit past a refused copy":     {Commit, letterRefused().note(Committing, 1)},
		"a commit past a refused notice":   {Commit, notificationRefused().note(Committing, 1)},
		"a notification of a refused copy": {Write, letterRefused().wait(time.Second).to(Publishing, "N")},
	}.check(t, refusingSpec())
}

func TestABlockedMessageLeavesItsDecisionOnlyByARelease(t *testing.T) {
	verdicts{
		"TryNow":                          {"", letterRefused().step(Released, 0).handle(0, 2).handle(1, 1).commit(2)},
		"NextStep":                        {"", letterRefused().step(Released, moveAny).copy("D2", "0,0,0,1,1,0").to(Copied, "D2").commit(1)},
		"NextStep with the copy stored":   {"", notificationRefused().step(Released, moveB).commit(1)},
		"TryNow with no decision made":    {"", filterPanicked().step(Released, 0).handle(0, 2)},
		"NextStep with no decision made":  {"", filterPanicked().step(Released, moveB).letter()},
		"a fall to the next move":         {Decision, letterRefused().decide(moveAny)},
		"a fall to a Skip":                {Decision, letterRefused().decide(skipAny)},
		"a copy for the next move":        {Write, letterRefused().wait(time.Second).copy("D2", "0,0,0,1,1,0")},
		"a call":                          {Repeat, letterRefused().wait(time.Second).begin(0, 2)},
		"NextStep that gives up the copy": {Decision, letterRefused().step(Released, moveB)},
	}.check(t, refusingSpec())
}

func TestNothingStartsBehindABlockedMessageUnlessItWasUnderWay(t *testing.T) {
	splitBatch := func() *story {
		return writingLetter().batch(result{1, FailedWhole}, result{3, FailedWhole}).blockCopy()
	}
	skipping := func() *story { return longLane().fail(1, C).decide(skipA) }
	verdicts{
		"before the refusal is reported": {"", writingLetter().refuse(Copied, "D").handle(1, 1).handle(3, 1)},
		"the one that was next":          {"", letterRefused().handle(1, 1)},
		"the batch that was next":        {"", letterRefused().batch(result{1, Done}, result{3, Done})},
		"the halves of a batch":          {"", splitBatch().handle(1, 1).handle(3, 1)},
		"another lane":                   {"", letterRefused().handle(1, 1).handle(2, 1)},
		"once it is settled":             {"", notificationRefused().handle(1, 1).step(Released, moveB).handle(3, 1)},

		"the one after the next":      {InOrder, letterRefused().handle(1, 1).begin(3, 1)},
		"the one after a running one": {InOrder, writingLetter().begin(1, 1).blockCopy().done(1).begin(3, 1)},
		"the one after a batch":       {InOrder, splitBatch().handle(1, 1).handle(3, 1).begin(4, 1)},
		"one that is read later":      {InOrder, writingLetter().handle(1, 1).handle(3, 1).handle(4, 1).blockCopy().readInLane(5).begin(5, 1)},
		"a copy that was not due": {InOrder, tell(0).add(Read, 3, Event{Record: Record{Key: 1, Due: 5}}).
			fail(1, B).decide(moveB).letter().handle(1, 1).blockCopy().wait(time.Second).begin(3, 1)},
		"during the next try":       {InOrder, letterRefused().handle(1, 1).wait(time.Second).letter().begin(3, 1)},
		"behind a notification":     {InOrder, notificationRefused().handle(1, 1).begin(3, 1)},
		"behind a Skip":             {InOrder, skipping().to(Publishing, "N").refuse(Published, "N").to(BlockedByWrite, "N").handle(1, 1).begin(3, 1)},
		"behind a Skip's hook":      {InOrder, skipping().failHook().note(BlockedByHook, 0).begin(1, 1)},
		"behind a hook's next try":  {InOrder, decidedToMove().failHook().note(BlockedByHook, 0).wait(time.Second).letter().begin(1, 1)},
		"released beside a running": {Overlap, letterRefused().begin(1, 1).step(Released, 0).begin(0, 2)},
	}.check(t, refusingSpec())
}

func TestARefusedRetryCopyGoesToTheFirstLaterMoveThatAcceptsIt(t *testing.T) {
	verdicts{
		"past a move that comes back, and a Skip": {"", retryCopyRefused(A).step(Escalated, moveB).copy("D", "1,0,0,1,0,0")},
		"past a move that declines":               {"", retryCopyRefused(Panic).step(Escalated, moveAny)},
		"blocked with no such move":               {"", retryCopyRefused(Goexit).to(BlockedByWrite, "R")},

		"to a Skip":                 {Escalation, retryCopyRefused(A).step(Escalated, skipA)},
		"to a Skip for lack of one": {Escalation, retryCopyRefused(Goexit).step(Escalated, skipAny)},
		"to a move that comes back": {Escalation, retryCopyRefused(A).step(Escalated, toSource)},
		"to a move that declines":   {Escalation, retryCopyRefused(Panic).step(Escalated, moveB)},
		"to the second move":        {Escalation, retryCopyRefused(A).step(Escalated, moveAny)},
		"blocked though one does":   {Escalation, retryCopyRefused(A).to(BlockedByWrite, "R")},
		"with no refusal":           {Escalation, longLane().fail(1, A).decide(toRetryTopic).step(Escalated, moveB)},
		"a refused letter":          {Escalation, writingLetter().refuse(Copied, "D").step(Escalated, moveAny)},
	}.check(t, refusingSpec())
}

func TestAMoveOmitsItsCopyOnlyIfAnEarlierOwnerHadOneConfirmed(t *testing.T) {
	verdicts{
		"only its notifications": {"", notificationRefused().nextOwner(B, moveB).publish("N").publish("N2").commit(1)},
		"no write at all":        {"", notificationRefused().nextOwner(Late, moveAny).handle(1, 1).commit(2)},
		"a copy after a crash":   {"", notificationRefused().nextOwner(B, moveB).letter()},

		"the copy was refused":          {Write, letterRefused().nextOwner(B, moveB).to(Publishing, "N")},
		"the copy had no answer":        {Commit, writingLetter().nextOwner(Late, moveAny).note(Committing, 1)},
		"no notification was refused":   {Write, writingLetter().to(Copied, "D").nextOwner(B, moveB).to(Publishing, "N")},
		"its own copy is not confirmed": {Write, notificationRefused().nextOwner(B, moveB).letter().to(Publishing, "N")},
	}.check(t, refusingSpec())

	clean := refusingSpec()
	clean.Once = true
	verdicts{
		"a copy after a clean end":           {Write, notificationRefused().nextOwner(B, moveB).letter()},
		"a repeat of one that had overtaken": {"", letterRefused().handle(1, 1).assign("b", 0).handle(0, 1).handle(1, 1)},
	}.check(t, clean)
}

func TestAMessageIsBlockedOnlyForAFaultOfItsOwn(t *testing.T) {
	verdicts{
		"a failed hook":      {"", decidedToMove().failHook().note(BlockedByHook, 0).wait(time.Second).letter()},
		"an overdue hook":    {"", decidedToMove().note(HookBegan, 0).note(BlockedByHook, 0).note(HookReturned, 0).letter()},
		"a panicking filter": {"", filterPanicked().wait(time.Second).decide(moveB).letter()},
		"a panicking matcher": {"", longLane().batch(result{0, FailedWhole}).note(MatcherPanicked, 0).note(BlockedByHook, 0).
			wait(time.Second).handle(0, 1)},

		"no refusal":                  {Block, writingLetter().to(BlockedByWrite, "D")},
		"a write that failed for all": {Block, writingLetter().add(Copied, 0, Event{Topic: "D", Err: "denied"}).to(BlockedByWrite, "D")},
		"a notification under way": {Block, writingLetter().to(Copied, "D").to(Publishing, "N").to(Publishing, "N2").
			refuse(Published, "N").to(BlockedByWrite, "N")},
		"a hook that succeeded":          {Block, decidedToMove().note(HookBegan, 0).note(HookReturned, 0).note(BlockedByHook, 0)},
		"a copy after a failed hook":     {Write, decidedToMove().failHook().letter()},
		"a filter again with no backoff": {Early, filterPanicked().decide(moveB)},
	}.check(t, refusingSpec())
}

func TestTheChainIsBlamedOnlyAfterEnoughCrashes(t *testing.T) {
	condemned := func(crashes int) *story { return afterCrashes(crashes).note(Condemned, 0).decide(moveB) }
	verdicts{
		"a move without its notifications":  {"", condemned(4).note(ChainCrashed, 0).letter().to(Copied, "D").commit(1)},
		"a release of one with no decision": {"", afterCrashes(6).note(ChainCrashed, 0).step(Released, moveB).letter()},

		"its hooks after three":      {Block, condemned(3).note(ChainCrashed, 0)},
		"its chain after five":       {Block, afterCrashes(5).note(ChainCrashed, 0)},
		"one that is not condemned":  {Block, afterCrashes(6).fail(1, B).decide(moveB).note(ChainCrashed, 0)},
		"a decision with no release": {Early, afterCrashes(6).note(ChainCrashed, 0).wait(time.Hour).decide(moveB)},
	}.check(t, refusingSpec())
}
