package deadletter_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

// Format 1. Users have stored these, so they must open in every later version.
const (
	goldenStart = `{"version":1,"action":"redrive","by":"ana","time":"2000-01-01T00:00:00Z","note":"fixed","to":"T","topic":"D","partition":0,"offsets":"","oldest":0,"newest":0}`
	goldenEntry = `{"version":1,"action":"redrive","by":"ana","time":"2000-01-01T00:00:00Z","note":"fixed","to":"T","topic":"D","partition":0,"offsets":"0-1,3","oldest":1000,"newest":1003}`
)

// fillPartition appends five letters to partition 0, stamped from milli on.
func (s *scene) fillPartition(milli int64) {
	for i := range int64(5) {
		s.b.Append("D", broker.Message{Key: []byte{}, Time: time.UnixMilli(milli + i)})
	}
}

func (s *scene) journal(values ...string) {
	for _, v := range values {
		s.b.Append("D.journal", broker.Message{Key: []byte("D"), Value: []byte(v)})
	}
}

// Format 1 with the fields that came after the first release: a trial, and then a
// redrive that closes the same letters. RUN stands for a random id.
const (
	goldenHead  = `{"version":1,"action":"redrive","by":"ana","time":"2000-01-01T00:00:00Z","note":"fixed","to":"T","topic":"D","partition":0,`
	goldenTrial = goldenHead + `"offsets":"","oldest":0,"newest":0,"run":"RUN","epoch":1,"lease":"claim"}
` + goldenHead + `"offsets":"","oldest":1000,"newest":1000,"sent":"0","run":"RUN","epoch":1}
` + goldenHead + `"offsets":"","oldest":1001,"newest":1003,"sent":"1,3","run":"RUN","epoch":1}
` + goldenHead + `"offsets":"","oldest":0,"newest":0,"run":"RUN","epoch":1,"lease":"release"}`
	goldenRedrive = goldenHead + `"offsets":"","oldest":0,"newest":0,"run":"RUN","epoch":2,"lease":"claim"}
` + goldenHead + `"offsets":"0","oldest":1000,"newest":1000,"run":"RUN","epoch":2}
` + goldenHead + `"offsets":"1,3","oldest":1001,"newest":1003,"run":"RUN","epoch":2,"earlier":[{"partition":0,"end":1,"newest":1000}]}
` + goldenHead + `"offsets":"","oldest":0,"newest":0,"run":"RUN","epoch":2,"lease":"release","earlier":[{"partition":0,"end":4,"newest":1003}]}`
)

func TestFormat1IsWritten(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fillPartition(1000)
		s.b.FailWrites(func(m broker.Message) error {
			if m.Topic == "D.journal" {
				time.Sleep(time.Microsecond)
			}
			return nil
		})
		first := deadletter.Filter{At: []broker.Span{{Start: 0, End: 2}, {Start: 3, End: 4}}}
		s.do(deadletter.Request{Action: deadletter.Redrive, Filter: first, To: "T", Note: "fixed"})
		first.States = []deadletter.State{deadletter.Open, deadletter.Redriven}
		s.do(deadletter.Request{Action: deadletter.Redrive, Filter: first, To: "T", Note: "fixed", Close: true})
		var got []string
		for _, m := range s.b.Messages("D.journal") {
			assert.Equal(s, "D", string(m.Key))
			got = append(got, regexp.MustCompile(`"run":"\w{26}"`).ReplaceAllString(string(m.Value), `"run":"RUN"`))
		}
		assert.Equal(s, strings.Split(goldenTrial+"\n"+goldenRedrive, "\n"), got)
	})
}

func TestFormat1IsReadWithItsLaterFields(t *testing.T) {
	s := newScene(t)
	s.fillPartition(1000)
	s.journal(strings.Split(goldenTrial, "\n")...)
	plan := s.plan(deadletter.Request{Action: deadletter.Redrive, To: "T"})
	assert.Equal(t, []int{5, 2, 3}, []int{s.count(deadletter.Open), plan.Count, plan.AlreadySent})

	s.journal(strings.Split(goldenRedrive, "\n")...)
	assert.Equal(t, 3, s.count(deadletter.Redriven))
	assert.Empty(t, s.plan(deadletter.Request{Action: deadletter.Dismiss}).Warnings)
}

// The first release did not note whether the group read the destination. Many such
// redrives were meant, and to open their letters would repeat them.
func TestARedriveOfTheFirstReleaseToANamedTopicStaysClosedUntilRestored(t *testing.T) {
	s := newScene(t)
	s.fillPartition(1000)
	s.journal(goldenStart, goldenEntry)
	assert.Equal(t, 3, s.do(restoreRedriven).Done)
	assert.Equal(t, 5, s.plan(deadletter.Request{Action: deadletter.Redrive, To: "T"}).Count)
}

func TestFormat1IsRead(t *testing.T) {
	s := newScene(t)
	s.fillPartition(1000)
	s.journal(goldenStart, goldenEntry)
	letters := s.letters(deadletter.Filter{})
	for i, want := range []deadletter.State{deadletter.Redriven, deadletter.Redriven, deadletter.Open, deadletter.Redriven, deadletter.Open} {
		assert.Equal(t, want, letters[i].State, i)
	}
	stays, err := s.topic.History(t.Context(), &letters[3])
	require.NoError(t, err)
	assert.Equal(t, []deadletter.Entry{{Action: deadletter.Redrive, By: "ana", Time: time.Unix(946684800, 0).UTC(), Note: "fixed", To: "T"}}, stays[0].Entries)
}

func TestATopicMadeAnewInheritsNoState(t *testing.T) {
	s := newScene(t)
	s.fillPartition(2000)
	s.journal(goldenEntry)
	assert.Equal(t, 5, s.count(deadletter.Open))
}

func TestAnotherTopicsEntriesDoNotCount(t *testing.T) {
	s := newScene(t)
	s.fillPartition(1000)
	s.journal(`{"version":1,"action":"dismiss","topic":"E","offsets":"0-4","newest":9999}`)
	assert.Equal(t, 5, s.count(deadletter.Open))
}

func TestAStrayRecordInTheJournalIsReportedAndANewerOneRefused(t *testing.T) {
	s := newScene(t)
	s.fillPartition(1000)
	s.journal("hello", "{}", `{"version":1,"action":"dismiss","topic":"D","offsets":"0-4000000000000","newest":9999}`, goldenEntry)
	plan := s.plan(deadletter.Request{Action: deadletter.Dismiss})
	assert.Equal(t, 2, plan.Count)
	require.Len(t, plan.Warnings, 1)
	assert.Contains(t, plan.Warnings[0], "3 records")

	s.journal(`{"version":2,"offsets":[1]}`)
	_, err := s.topic.Plan(t.Context(), redriveAll, nil)
	assert.ErrorContains(t, err, "D.journal/0/4: it was written by a newer version")
}

func TestAJournalOnceReadNeverChanges(t *testing.T) {
	s := newScene(t)
	s.fillPartition(1000)
	s.journal(goldenEntry)
	before, err := s.topic.Journal(t.Context())
	require.NoError(t, err)
	s.do(deadletter.Request{Action: deadletter.Dismiss})
	after, err := s.topic.Journal(t.Context())
	require.NoError(t, err)

	at, stamp := broker.Position{Topic: "D", Offset: 2}, time.UnixMilli(1002)
	assert.Equal(t, []deadletter.State{deadletter.Open, deadletter.Dismissed}, []deadletter.State{before.State(at, stamp), after.State(at, stamp)})
}

func FuzzJournal(f *testing.F) {
	f.Add(goldenEntry)
	f.Add(strings.Split(goldenRedrive, "\n")[2])
	f.Add(fmt.Sprintf(`{"version":1,"action":"dismiss","topic":"D","partition":1,"offsets":"%d,5-"}`, 1<<62-1))
	f.Fuzz(func(t *testing.T, value string) {
		s := newScene(t)
		s.fillPartition(1000)
		s.journal(value, goldenEntry)
		if l, err := s.topic.Get(t.Context(), 0, 3); err != nil {
			assert.ErrorContains(t, err, "newer version")
		} else {
			assert.Equal(t, deadletter.Redriven, l.State)
		}
	})
}
