package deadletter_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
)

// trimming is a broker that deletes the oldest records of a topic when it is told to.
type trimming struct {
	*memory.Broker
	starts map[string][]broker.Span
}

func (b trimming) Spans(ctx context.Context, topic string) ([]broker.Span, error) {
	spans, err := b.Broker.Spans(ctx, topic)
	for i, s := range b.starts[topic] {
		spans[i].Start = s.Start
	}
	return spans, err
}

// inTrimmedScene gives a test trim, which deletes all that lies below an offset.
func inTrimmedScene(t *testing.T, test func(s *scene, trim func(topic string, below int64))) {
	t.Helper()
	inScene(t, func(s *scene) {
		b := trimming{s.b, make(map[string][]broker.Span)}
		s.open(b)
		test(s, func(topic string, below int64) {
			spans, err := s.b.Spans(s.Context(), topic)
			require.NoError(s, err)
			for i := range spans {
				spans[i].Start = min(below, spans[i].End)
			}
			b.starts[topic] = spans
		})
	})
}

const everything = math.MaxInt64

// fillOnePartition appends n letters from T to partition 0, a second after all before.
func (s *scene) fillOnePartition(n int) {
	time.Sleep(time.Second)
	s.b.Append("D", slices.Repeat([]broker.Message{{Key: []byte{}, Headers: headers("x-source-topic", "T")}}, n)...)
	time.Sleep(time.Second)
}

func (s *scene) assertTrimmed(want bool) {
	s.Helper()
	j, err := s.topic.Journal(s.Context())
	require.NoError(s, err)
	assert.Equal(s, want, j.Trimmed)
}

func TestNoLetterIsSentTwiceWhereverTheJournalIsCut(t *testing.T) {
	// The run writes a claim, an entry for each letter, and a release.
	for cut := range int64(23) {
		inTrimmedScene(t, func(s *scene, trim func(string, int64)) {
			s.fill(20)
			s.do(redriveSlowly)
			require.Len(s, s.b.Messages("D.journal"), 22)
			trim("D.journal", cut)
			lost := int(min(max(cut-1, 0), 20))

			s.assertTrimmed(lost > 0)
			if lost > 0 {
				s.assertRefused(redriveAll, lost, "may have been redriven or dismissed already")
			}
			assert.Zero(s, s.do(redriveAll).Done)
			assert.Equal(s, lost, s.plan(forceAll).Count)
		})
	}
}

func TestAJournalThatLostOnlyEntriesOfLettersThatAreGoneRefusesNothing(t *testing.T) {
	for cut := range int64(8) {
		inTrimmedScene(t, func(s *scene, trim func(string, int64)) {
			s.fillOnePartition(10)
			s.do(deadletter.Request{Action: deadletter.Redrive, Rate: 1, Limit: 5})
			s.do(deadletter.Request{Action: deadletter.Dismiss, Filter: deadletter.Filter{At: []broker.Span{{Start: 8, End: 9}}}})
			trim("D.journal", cut+1)
			trim("D", 4)
			s.assertTrimmed(cut >= 5)
			trim("D", 5)

			s.assertTrimmed(false)
			assert.Equal(s, 4, s.do(redriveAll).Done)
		})
	}
}

func TestTheDoubtOutlastsLaterActionsAndSparesLaterLetters(t *testing.T) {
	for _, cut := range []int64{3, everything} {
		inTrimmedScene(t, func(s *scene, trim func(string, int64)) {
			s.fillOnePartition(2)
			s.do(redriveSlowly)
			trim("D.journal", cut)
			s.do(deadletter.Request{Action: deadletter.Dismiss, Limit: 1})
			s.fillOnePartition(3)

			assert.Equal(s, 3, s.do(redriveAll).Done)
			s.assertRefused(redriveAll, 1, "oldest records were deleted")
		})
	}
}

func TestAnEmptiedJournalIsAWarningIfLettersAreGoneToo(t *testing.T) {
	inTrimmedScene(t, func(s *scene, trim func(string, int64)) {
		s.fillOnePartition(5)
		s.do(redriveAll)
		trim("D.journal", everything)
		trim("D", everything)
		s.fillOnePartition(3)

		assert.Contains(s, s.plan(redriveAll).Warnings[0], "were deleted")
		assert.Equal(s, 3, s.do(redriveAll).Done)
		s.assertTrimmed(false)
	})
}

func TestATrimmedJournalOfTheFirstReleaseIsNoticed(t *testing.T) {
	for _, lettersGone := range []int64{0, 1} {
		inTrimmedScene(t, func(s *scene, trim func(string, int64)) {
			s.fillOnePartition(6)
			for _, offsets := range []string{"", "0-2", "3-5"} {
				s.journal(fmt.Sprintf(`{"version":1,"action":"redrive","time":%q,"topic":"D","offsets":%q,"newest":%d}`,
					time.Now().Format(time.RFC3339), offsets, time.Now().UnixMilli()))
			}
			s.fillOnePartition(2)
			trim("D", lettersGone)
			trim("D.journal", 2)

			assert.Equal(s, 2, s.do(redriveAll).Done)
			s.assertRefused(redriveAll, 3-int(lettersGone), "oldest records were deleted")
		})
	}
}

func TestAPlanIsNotRunOnceTheJournalHasLostWhatOthersDidSince(t *testing.T) {
	inTrimmedScene(t, func(s *scene, trim func(string, int64)) {
		s.fillOnePartition(5)
		stale := s.plan(redriveAll)
		s.do(redriveAll)
		trim("D.journal", everything)

		_, err := stale.Run(s.Context(), "bob", nil)
		assert.ErrorContains(s, err, "oldest records were deleted")
		assert.Len(s, s.b.Messages("T"), 5)
	})
}
