package history_test

import (
	"go/build"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/mulligan/mulligan/internal/history" //nolint:revive // the stories read better so
)

func spec(messages int) Spec {
	return Spec{Messages: messages, Order: ByKey, Concurrency: 2, Routes: []Route{{Topics: []string{"T"}, Chain: []Step{
		{Action: Retry, Limit: 1, ApplyTo: A, Wait: time.Second},
		{Action: Hold, ApplyTo: C},
		{Action: MoveToRetry, Topic: "R", Limit: 1, ApplyTo: Panic, Wait: time.Second},
		{Action: Move, Topic: "D", Publish: []string{"N"}},
	}}}}
}

// story writes a history by hand. A message's number is its offset.
type story struct {
	events  []Event
	now     time.Duration
	member  string
	tenures map[string]int
	calls   int
}

func (s *story) add(kind Kind, id int, ev Event) *story {
	ev.Kind, ev.Time, ev.Member, ev.Tenure, ev.ID, ev.Offset = kind, int64(s.now+1), s.member, s.tenures[s.member], id, int64(id)
	s.events = append(s.events, ev)
	return s
}

// tell starts with three messages read by member a. The first two share a key.
func tell(partition int) *story {
	s := &story{tenures: make(map[string]int)}
	return s.assign("a", partition)
}

func (s *story) assign(member string, partition int) *story {
	s.as(member).tenures[member]++
	s.add(Assigned, 0, Event{Topic: "T", Partition: partition, Since: int64(s.now + 1)})
	for id := range 3 {
		s.add(Read, id, Event{Record: Record{Key: uint64(1 + id/2)}})
	}
	return s
}

func (s *story) as(member string) *story           { s.member = member; return s }
func (s *story) wait(d time.Duration) *story       { s.now += d; return s }
func (s *story) note(kind Kind, id int) *story     { return s.add(kind, id, Event{}) }
func (s *story) to(kind Kind, topic string) *story { return s.add(kind, 0, Event{Topic: topic}) }
func (s *story) decide(step int) *story            { return s.add(Decided, 0, Event{Step: step}) }

func (s *story) begin(id, attempt int) *story {
	s.calls++
	return s.add(Began, id, Event{Call: s.calls, Size: 1, Attempt: attempt})
}

func (s *story) handle(id, attempt int) *story {
	return s.begin(id, attempt).add(Returned, id, Event{Size: 1, Outcome: Done})
}

func (s *story) fail(attempt int, class Class) *story {
	return s.begin(0, attempt).add(Returned, 0, Event{Size: 1, Outcome: Failed, Failure: Failure{Class: class}})
}

// result is what a batch handler says of one message. It fails with B.
type result struct {
	id      int
	outcome Outcome
}

// batch is one call for messages that are all at their first attempt.
func (s *story) batch(results ...result) *story {
	s.calls++
	for _, kind := range []Kind{Began, Returned} {
		for i, r := range results {
			ev := Event{Call: s.calls, Attempt: 1, Outcome: r.outcome}
			if i == 0 {
				ev.Size = len(results)
			}
			if r.outcome == Failed {
				ev.Failure.Class = B
			}
			s.add(kind, r.id, ev)
		}
	}
	return s
}

func (s *story) copy(topic, counts string) *story {
	return s.add(Copying, 0, Event{Topic: topic, Record: Record{Key: 1, Failures: 1, Counts: counts}})
}

func (s *story) commit(offset int) *story {
	return s.note(Committing, offset).add(Committed, offset, Event{Since: int64(s.now + 1)})
}

func (s *story) check(spec Spec) *Report { return Check(spec, slices.Values(s.events)) }

func moving() *story { return tell(0).fail(1, B).decide(4).copy("D", "0,0,0,1") }

func TestAHistoryThatBreaksARuleIsCaughtByThatRule(t *testing.T) {
	for name, c := range map[string]struct {
		rule  Rule
		story *story
	}{
		"a commit past a gap":                  {Commit, tell(0).handle(2, 1).commit(3)},
		"a commit before the copy":             {Commit, moving().commit(1)},
		"a commit before the notification":     {Commit, moving().to(Copied, "D").to(Publishing, "N").commit(1)},
		"a commit after a failed write":        {Commit, moving().add(Copied, 0, Event{Topic: "D", Err: "refused"}).commit(1)},
		"an early acknowledgement":             {Ack, tell(-1).begin(0, 1).note(Acked, 0)},
		"a commit that goes back":              {Rewind, tell(0).handle(0, 1).commit(1).commit(0)},
		"an assignment behind the commit":      {Rewind, tell(0).handle(0, 1).commit(1).wait(1).assign("b", 0)},
		"a call beside one of a past session":  {Overlap, tell(0).begin(0, 1).assign("a", 0).begin(0, 1)},
		"too many calls":                       {Concurrency, tell(0).begin(0, 1).begin(2, 1).assign("a", 1).begin(0, 1)},
		"a call during a pause":                {Pause, tell(0).note(Paused, 0).begin(0, 1)},
		"overtaking":                           {InOrder, tell(0).handle(1, 1)},
		"overtaking a retry":                   {InOrder, tell(0).fail(1, A).decide(1).handle(1, 1)},
		"going back in a lane":                 {InOrder, tell(0).handle(0, 1).assign("b", 0).handle(1, 1).handle(0, 1)},
		"an offset that is never read":         {InOrder, tell(0).note(Read, 4)},
		"the wrong step":                       {Decision, tell(0).fail(1, B).decide(1)},
		"a step past its limit":                {Decision, tell(0).fail(1, A).decide(1).wait(time.Second).fail(2, A).decide(1)},
		"counts kept over a revoke":            {Decision, tell(0).fail(1, A).decide(1).assign("a", 0).begin(0, 2)},
		"a decision with no failure":           {Decision, tell(0).decide(4)},
		"an excuse with no breaker":            {Decision, tell(0).fail(1, A).note(Excused, 0)},
		"a verdict of no crash guard":          {Decision, tell(0).note(Condemned, 0)},
		"a release to an earlier step":         {Decision, tell(0).fail(1, C).decide(2).add(Released, 0, Event{Step: 1})},
		"a call after success":                 {Repeat, tell(0).handle(0, 1).handle(0, 1)},
		"a retry with no decision":             {Repeat, tell(0).fail(1, A).begin(0, 1)},
		"a call while held":                    {Repeat, tell(0).fail(1, C).decide(2).begin(0, 2)},
		"a retry before its wait":              {Early, tell(0).fail(1, A).decide(1).wait(time.Second-1).begin(0, 2)},
		"a copy handled before it is due":      {Early, tell(0).add(Read, 3, Event{Record: Record{Due: 5}}).begin(3, 1)},
		"a retry copy with no due time":        {Early, tell(0).fail(1, Panic).decide(3).copy("R", "0,0,1,0")},
		"a copy with no decision":              {Write, tell(0).copy("D", "0,0,0,1")},
		"a copy with the wrong counts":         {Write, tell(0).fail(1, B).decide(4).copy("D", "0,0,0,0")},
		"a notification before the copy is in": {Write, moving().to(Publishing, "N")},
	} {
		t.Run(name, func(t *testing.T) {
			report := c.story.check(spec(0))
			require.NotEmpty(t, report.Violations)
			assert.Equal(t, c.rule, report.Violations[0].Rule, report.Violations[0].Text)
			assert.Equal(t, c.story.events[len(c.story.events)-1].Time, report.Violations[0].At.Time)
		})
	}
}

func TestWhatThePromiseAllowsBreaksNoRule(t *testing.T) {
	for name, s := range map[string]*story{
		"a retry":                       tell(0).fail(1, A).decide(1).wait(time.Second).handle(0, 2).handle(1, 1).commit(2),
		"overtaking a queued copy":      moving().handle(1, 1).to(Copied, "D").to(Publishing, "N").to(Published, "N").commit(2),
		"a release":                     tell(0).fail(1, C).decide(2).note(Released, 0).handle(0, 2),
		"passing over finished work":    tell(0).handle(2, 1).assign("b", 0).handle(0, 1).handle(1, 1).commit(3),
		"a call beside a frozen member": tell(0).begin(0, 1).assign("b", 0).handle(0, 1),
		"counts kept over a reconnect":  tell(-1).fail(1, A).decide(1).assign("a", -1).fail(2, A).decide(4),
		"an old commit that comes late": tell(0).note(Committing, 0).handle(0, 1).commit(1).wait(1).assign("b", 0),
	} {
		assert.Empty(t, s.check(spec(0)).Violations, name)
	}
}

func TestAMessageThatAnEarlierOwnerSettledDoesNotSplitItsLane(t *testing.T) {
	// One lane has offsets 0, 1, 3 and 4. Member a settled 1 while the copy of 0 was
	// not yet confirmed, so member b runs 0 again and passes over 1.
	gap := func() *story {
		sameLane := Event{Record: Record{Key: 1}}
		return moving().handle(1, 1).assign("b", 0).add(Read, 3, sameLane).add(Read, 4, sameLane)
	}
	firstFails := func() *story { return gap().batch(result{0, Failed}, result{3, Done}) }
	moveFirst := func(s *story) *story { return s.decide(4).copy("D", "0,0,0,1") }

	for name, c := range map[string]struct {
		broken []Rule // by the last event
		story  *story
	}{
		"done behind a failure, and called again": {nil, moveFirst(firstFails()).handle(3, 1)},
		"failed behind a failure, and called again": {nil, moveFirst(gap().batch(result{0, Failed}, result{3, NotDone}, result{4, Failed})).
			batch(result{3, Done}, result{4, Done})},

		"done behind a failure, and called twice more":   {[]Rule{Repeat}, moveFirst(firstFails()).handle(3, 1).begin(3, 1)},
		"done behind a success, and called again":        {[]Rule{Repeat}, gap().batch(result{0, Done}, result{3, Done}).begin(3, 1)},
		"done ahead of a failure, and called again":      {[]Rule{Repeat}, gap().batch(result{0, Done}, result{3, Done}, result{4, Failed}).begin(3, 1)},
		"done behind another lane's failure, and called": {[]Rule{Repeat}, gap().batch(result{0, Done}, result{2, Failed}, result{3, Done}).begin(3, 1)},
		"the first failure is called with no decision":   {[]Rule{Repeat}, gap().batch(result{0, Done}, result{3, Failed}).begin(3, 1)},

		"called again before the failure has left": {[]Rule{InOrder}, firstFails().begin(3, 1)},
		"the one passed over is called after all":  {[]Rule{InOrder}, moveFirst(firstFails()).begin(1, 1)},
		"done behind a failure, and committed": {[]Rule{Commit}, moveFirst(firstFails()).
			to(Copied, "D").to(Publishing, "N").to(Published, "N").handle(2, 1).note(Committing, 4)},
	} {
		check := func(t *testing.T) {
			var broken []Rule
			for _, v := range c.story.check(spec(0)).Violations {
				broken = append(broken, v.Rule)
				assert.Equal(t, c.story.events[len(c.story.events)-1], v.At, v.Text)
			}
			assert.Equal(t, c.broken, broken)
		}
		t.Run(name, check)

		for i := range c.story.events {
			c.story.events[i].ID = 0
		}
		t.Run(name+", when all are copies of one message", check)
	}
}

func TestAMessageWithNoFateOrNoStoredCopyIsLost(t *testing.T) {
	s, three := moving().to(Copied, "D").handle(1, 1), spec(3)
	report := s.check(three)
	assert.Equal(t, []int{1, 1, 1}, []int{report.Handled, report.Moved, report.Lost})
	assert.Equal(t, `broken rule "lost": message 2 was never handled, skipped or moved for good`, report.Violations[0].String())

	three.Stored = func(string, int) bool { return false }
	assert.Equal(t, 2, s.check(three).Lost)
}

func TestADuplicateBreaksARuleOnlyWhereNoneIsAllowed(t *testing.T) {
	s, one := tell(0).handle(0, 1).assign("b", 0).handle(0, 1), spec(1)
	assert.Empty(t, s.check(one).Violations)
	one.Once = true
	assert.Equal(t, Duplicate, s.check(one).Violations[0].Rule)
}

func TestDuplicatesAndStallsAreChargedToTheRemarkBefore(t *testing.T) {
	s := tell(0).wait(time.Second).handle(0, 1).add(Remark, 0, Event{Err: "killed"})
	s.wait(time.Minute).assign("b", 0).handle(0, 1).add(Remark, 0, Event{Err: "calm"}).wait(time.Second).handle(1, 1)
	report := s.check(spec(2))
	killed := Cost{Duplicates: 1, Stall: time.Minute, StallAt: "T/0"}
	assert.Equal(t, killed, report.Cost)
	assert.Equal(t, []Period{{"killed", killed}, {"calm", Cost{Stall: time.Second, StallAt: "T/0"}}}, report.Periods)
}

func TestATraceTellsOnlyOfTheMessagesConcerned(t *testing.T) {
	s := tell(0).handle(2, 1).fail(1, A).decide(1).wait(time.Millisecond).begin(0, 2).commit(0)
	assert.Equal(t, `
          0s  a      assigned T/0/0
          0s  a      read message 0 at T/0/0
          0s  a      began message 0 at T/0/0, attempt 1, in call 2
          0s  a      returned message 0 at T/0/0: failed with A
          0s  a      decided message 0 at T/0/0: step 1
         1ms  a      began message 0 at T/0/0, attempt 2, in call 3`,
		"\n"+Trace(slices.Values(s.events), s.check(spec(0)).Violations[0]))
}

func TestFilesAreMergedByTimeThoughOneEndsInMidEvent(t *testing.T) {
	paths := []string{filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")}
	synctest.Test(t, func(t *testing.T) {
		var logs []*Log
		for _, path := range paths {
			log, err := Create(path)
			require.NoError(t, err)
			defer log.Close()
			logs = append(logs, log)
		}
		for i := range 5 {
			time.Sleep(time.Second)
			logs[i%2].Remark("%d", i)
		}
		// Neither is closed, as after a kill.
		info, err := os.Stat(paths[0])
		require.NoError(t, err)
		require.NoError(t, os.Truncate(paths[0], info.Size()-2))

		events, failure := Merge(paths...)
		var told string
		for ev := range events {
			told += ev.Err
		}
		assert.NoError(t, failure())
		assert.Equal(t, "0123", told)
	})

	events, failure := Merge("missing")
	assert.Empty(t, slices.Collect(events))
	assert.ErrorIs(t, failure(), os.ErrNotExist)
}

func TestTheCheckerImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	require.NoError(t, err)
	assert.Empty(t, slices.DeleteFunc(pkg.Imports, func(path string) bool { return !strings.Contains(path, ".") }))
}

func BenchmarkAMillionMessagesFromAFile(b *testing.B) {
	const messages = 1_000_000
	path := filepath.Join(b.TempDir(), "history")
	log, err := Create(path)
	require.NoError(b, err)
	log.Add(Event{Kind: Assigned, Member: "a", Tenure: 1, Topic: "T"})
	for id := range messages {
		ev := Event{Member: "a", Tenure: 1, ID: id, Offset: int64(id), Record: Record{Key: uint64(id % 10_000)}, Call: id + 1, Size: 1, Attempt: 1, Outcome: Done}
		events := []Event{ev, ev, ev}
		events[0].Kind, events[1].Kind, events[2].Kind = Read, Began, Returned
		log.Add(events...)
	}
	require.NoError(b, log.Close())
	events, _ := Merge(path)
	for b.Loop() {
		require.Equal(b, messages, Check(spec(messages), events).Handled)
	}
}
