package moveheader

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/mulligan/mulligan/broker"
)

// TakeOver returns the retry copy m addressed to another group, and marked with
// where m stands. It keeps its due time, its origin and its total of failures.
func TakeOver(m *broker.Message, group string) broker.Message {
	from := fmt.Appendf(nil, "%v@%d", m.Position(), m.Time.UnixMilli())
	headers := m.Headers.With(broker.HeaderRetryGroup, []byte(group)).With(broker.HeaderTakenOverFrom, from)
	return broker.Message{Topic: m.Topic, Key: m.Key, Value: m.Value, Headers: headers}.WithNative(m.Native())
}

// TakenOverFrom returns the offset and the timestamp of the copy that [TakeOver]
// made m from, if that was in m's partition. It counts only if m.Moved().
func TakenOverFrom(m *broker.Message) (offset, millis int64, ok bool) {
	from, ok := m.Headers.Lookup(broker.HeaderTakenOverFrom)
	if !ok {
		return 0, 0, false
	}
	rest, ok := strings.CutPrefix(string(from), fmt.Sprintf("%s/%d/", m.Topic, m.Partition))
	offsetText, millisText, _ := strings.Cut(rest, "@")
	offset, errOffset := strconv.ParseInt(offsetText, 10, 64)
	millis, errMillis := strconv.ParseInt(millisText, 10, 64)
	return offset, millis, ok && errOffset == nil && errMillis == nil
}
