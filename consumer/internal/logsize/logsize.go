// Package logsize estimates which offsets of a partition are near its size limit.
//
// A broker deletes a message once the messages after it fill the limit, and does not
// tell a consumer how large those are. So they are measured by what is fetched, and a
// partition that reads nothing fetches samples.
package logsize

import "github.com/mulligan/mulligan/broker"

// steps is how many parts the limit is measured in. A sample stands for one part at most.
const steps = 50

// Estimate is not safe for concurrent use. With no Limit it does nothing.
type Estimate struct {
	Limit int64

	marks []mark // ascending; the last is as far as the log is measured
	near  int64
}

// mark says how many bytes lie before an offset, counted from the first fetch.
type mark struct{ offset, bytes int64 }

// Unmeasured returns the offset at which to fetch a sample, if it is below the log's end.
func (e *Estimate) Unmeasured(end int64) (offset int64, ok bool) {
	if len(e.marks) == 0 {
		return 0, false
	}
	offset = e.marks[len(e.marks)-1].offset
	return offset, offset < end
}

// Add measures what a fetch brought. The messages that follow a sample are taken to be
// as large as its own.
func (e *Estimate) Add(b broker.Fetched, sample bool) {
	if e.Limit == 0 {
		return
	}
	if len(e.marks) == 0 {
		e.marks = []mark{{offset: b.From}}
	}
	last := e.marks[len(e.marks)-1]
	if b.Next <= max(b.From, last.offset) {
		return
	}
	step, each, to := max(1, e.Limit/steps), max(1, float64(b.StoredBytes)/float64(b.Next-b.From)), b.Next
	if sample {
		to = max(to, b.From+int64(min(float64(step)/each, float64(b.End-b.From))))
	}
	if n := len(e.marks); n > 1 && last.bytes-e.marks[n-2].bytes < step {
		e.marks = e.marks[:n-1]
	}
	next := mark{to, last.bytes + int64(each*float64(to-last.offset))}
	e.marks = append(e.marks, next)

	nearBytes := next.bytes - e.Limit/10*9
	for len(e.marks) > 2 && e.marks[1].bytes <= nearBytes {
		e.marks = e.marks[1:]
	}
	if from, to := e.marks[0], e.marks[1]; nearBytes >= from.bytes {
		share := float64(nearBytes-from.bytes) / float64(to.bytes-from.bytes)
		e.near = max(e.near, from.offset+int64(share*float64(to.offset-from.offset))+1)
	}
}

// Near reports whether the messages from offset on fill nine tenths of the limit.
func (e *Estimate) Near(offset int64) bool { return offset < e.near }
