package deadletter

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// These bound a history, whatever the headers say.
const (
	maxStays        = 50
	maxHistoryBytes = 64 << 20
)

// Stay is one time that a message was a dead letter.
type Stay struct {
	Position broker.Position
	Time     time.Time // of the record

	// Letter is nil if retention has deleted it, or it is in another topic.
	Letter  *Letter
	Entries []Entry // what was done with it, oldest first
}

// History returns each time that l's message was a dead letter, oldest first. The
// last is l.
func (t *Topic) History(ctx context.Context, l *Letter) ([]Stay, error) {
	journal, err := t.Journal(ctx)
	if err != nil {
		return nil, err
	}
	var stays []Stay
	kept := 0
	for stay, ok := (Stay{Position: l.Message.Position(), Time: l.Message.Time, Letter: l}), true; ok && len(stays) < maxStays && kept < maxHistoryBytes; {
		if stay.Position.Topic == t.cfg.Topic {
			stay.Entries = journal.entries(stay.Position, stay.Time)
			if stay.Letter == nil {
				earlier, err := t.Get(ctx, stay.Position.Partition, stay.Position.Offset)
				if err == nil && earlier.Message.Time.UnixMilli() == stay.Time.UnixMilli() {
					stay.Letter, kept = earlier, kept+earlier.weight()
				} else if err != nil && !errors.Is(err, ErrNotFound) {
					return nil, err
				}
			}
		}
		if stays = append(stays, stay); stay.Letter == nil {
			break
		}
		stay, ok = parseStay(stay.Letter.redrivenFrom)
		ok = ok && !slices.ContainsFunc(stays, func(s Stay) bool { return s.Position == stay.Position })
	}
	slices.Reverse(stays)
	return stays, nil
}

// parseStay reads "topic/partition/offset@milliseconds" from its end, since a
// topic may have any of those signs.
func parseStay(header string) (Stay, bool) {
	var numbers [3]int64
	for i, separator := range []string{"@", "/", "/"} {
		at := strings.LastIndex(header, separator)
		n, err := strconv.ParseInt(header[at+1:], 10, 64)
		if at < 0 || err != nil {
			return Stay{}, false
		}
		numbers[i], header = n, header[:at]
	}
	milli, offset, partition := numbers[0], numbers[1], numbers[2]
	stay := Stay{Position: broker.Position{Topic: header, Partition: int(partition), Offset: offset}}
	if milli >= 0 {
		stay.Time = time.UnixMilli(min(milli, lastMilli))
	}
	return stay, true
}
