// Package shortheader is the one header that takes the place of the move headers
// in a copy that has no room for them. docs/headers.md describes it.
package shortheader

import (
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Fields are the values of the move headers that the short header keeps. One
// that is absent is empty.
type Fields struct {
	Topic, Partition, Offset string // of the origin
	Millis                   string // the origin's timestamp, in Unix milliseconds
	Group                    string // that first moved it
	Attempts, Redrives       string
	RetryGroup               string
	Transformed              string

	FailureTopic, FailureGroup, FailureSystem string
}

// Time returns Millis as a time, or the zero time if it is absent or damaged.
func (f *Fields) Time() time.Time {
	millis, err := strconv.ParseInt(f.Millis, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}

// sameGroup is written for a RetryGroup that equals Group. No escaped value has it.
const sameGroup = "="

// inOrder is the order of the format. A later release may add fields at the end.
func (f *Fields) inOrder() []*string {
	return []*string{
		&f.Topic, &f.Partition, &f.Offset, &f.Millis, &f.Group, &f.Attempts, &f.Redrives,
		&f.RetryGroup, &f.Transformed, &f.FailureTopic, &f.FailureGroup, &f.FailureSystem,
	}
}

// seal ties the header to one topic, key and value.
func seal(topic string, checksum uint64) string {
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Appendf(nil, "%016x%s", checksum, topic)))
}

// Encode returns the header's value for a copy in topic whose key and value have
// this checksum.
func Encode(f Fields, topic string, checksum uint64) []byte {
	parts := []string{seal(topic, checksum)}
	for _, field := range f.inOrder() {
		if field == &f.RetryGroup && f.Group != "" && f.RetryGroup == f.Group {
			parts = append(parts, sameGroup)
		} else {
			parts = append(parts, url.QueryEscape(*field))
		}
	}
	return []byte(strings.TrimRight(strings.Join(parts, ","), ","))
}

// Parse returns false if value is damaged, or was written for another topic, key
// or value.
func Parse(value []byte, topic string, checksum uint64) (Fields, bool) {
	var f Fields
	part, rest, _ := strings.Cut(string(value), ",")
	if part != seal(topic, checksum) {
		return f, false
	}
	for _, field := range f.inOrder() {
		var err error
		if part, rest, _ = strings.Cut(rest, ","); field == &f.RetryGroup && part == sameGroup {
			*field = f.Group
		} else if *field, err = url.QueryUnescape(part); err != nil {
			return Fields{}, false
		}
	}
	return f, true
}
