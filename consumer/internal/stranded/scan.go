package stranded

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/ledger"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// maxFound is how many copies a scan remembers at once, in 24 bytes each. With
// more, it reads the rest of its span again for each such number.
const maxFound = 1 << 17

// commits are a group's commits in one topic, by partition.
type commits map[int]broker.Claim

func commitsIn(g broker.Group, topic string) commits {
	in := make(commits)
	for _, c := range g.Commits {
		if c.Topic == topic {
			in[c.Partition] = c
		}
	}
	return in
}

// scan finds the copies in a span that a group has not finished, and that nobody
// has taken over.
type scan struct {
	topic   string
	span    broker.Span
	commits commits // of the group; with none in this partition, it has finished nothing

	// wants selects among the unfinished copies.
	wants func(m *broker.Message, to moveheader.Address) bool

	// ordinary, if set, is given each message that is no copy. An error ends the scan.
	ordinary func(m *broker.Message) error
}

// found is a copy that a scan has selected.
type found struct {
	offset, millis int64
	hasRoute       bool // the consumer has the route that moved it
	takenOver      bool
}

// errEnough ends a scan early, with what it has found so far.
var errEnough = errors.New("the scan has read enough")

// run gives each the copies in order, some at a time.
func (s scan) run(ctx context.Context, c *client, each func([]found) error) error {
	commit := s.commits[s.span.Partition]
	finished, _ := ledger.Parse(commit.Metadata, commit.Offset)
	for left := (broker.Span{Partition: s.span.Partition, Start: max(s.span.Start, commit.Offset), End: s.span.End}); left.Start < left.End; {
		var copies []found
		next := left.End
		err := c.log.Read(ctx, s.topic, []broker.Span{left}, func(read *broker.Message) error {
			m := *read
			if moveheader.Expand(&m, broker.HeaderMessageID); !moveheader.MayBeAddressed(&m) || !m.Moved() {
				if s.ordinary != nil {
					return s.ordinary(&m)
				}
				return nil
			}
			markTakenOver(copies, &m)
			switch to := moveheader.AddressOf(&m); {
			case finished.Finished(m.Offset, m.Key) || !s.wants(&m, to):
			case len(copies) < maxFound:
				copies = append(copies, found{offset: m.Offset, millis: m.Time.UnixMilli(), hasRoute: c.hasRoute(to)})
			default:
				next = min(next, m.Offset)
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		if err := cmp.Or(each(slices.DeleteFunc(copies, func(f found) bool { return f.takenOver })), err); err != nil {
			return err
		}
		left.Start = next
	}
	return nil
}

// markTakenOver marks the copy that m was made from, if there is one.
func markTakenOver(copies []found, m *broker.Message) {
	offset, millis, ok := moveheader.TakenOverFrom(m)
	if !ok {
		return
	}
	i, ok := slices.BinarySearchFunc(copies, offset, func(f found, offset int64) int { return cmp.Compare(f.offset, offset) })
	if ok && copies[i].millis == millis {
		copies[i].takenOver = true
	}
}

// count returns how many copies there are, and the offset of the first.
func (s scan) count(ctx context.Context, c *client) (count int, first int64, err error) {
	err = s.run(ctx, c, func(copies []found) error {
		if count == 0 && len(copies) > 0 {
			first = copies[0].offset
		}
		count += len(copies)
		return nil
	})
	return count, first, err
}
