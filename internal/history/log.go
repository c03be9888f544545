package history

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"sync"
	"time"
)

// Log takes events in the order that they happen. The zero value keeps them in
// memory. It is safe for concurrent use, and several members may share one.
type Log struct {
	mu     sync.Mutex
	events []Event
	last   int64

	file    *os.File
	buffer  *bufio.Writer
	encoder *gob.Encoder
}

// Create returns a log that writes to a new file, for [Merge]. What Add has
// returned from survives the process being killed.
func Create(path string) (*Log, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	return &Log{file: file, buffer: buffer, encoder: gob.NewEncoder(buffer)}, nil
}

// Add stamps events with the time, and keeps them together. It panics if the file
// cannot be written, since a history with a hole would blame the consumer.
func (l *Log) Add(events ...Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = max(l.last, time.Now().UnixNano())
	var err error
	for _, ev := range events {
		if ev.Time = l.last; l.file == nil {
			l.events = append(l.events, ev)
		} else {
			err = errors.Join(err, l.encoder.Encode(new(ev)))
		}
	}
	if l.file != nil && events[0].Kind != Read { // a read has no effect outside
		err = errors.Join(err, l.buffer.Flush())
	}
	if err != nil {
		panic(fmt.Errorf("write the history: %w", err))
	}
}

// Remark adds a line for traces, such as a fault that was made.
func (l *Log) Remark(format string, args ...any) {
	l.Add(Event{Kind: Remark, Err: fmt.Sprintf(format, args...)})
}

// Hoist runs f, and moves the events of a kind that were added meanwhile before
// the others. It is for a cause that is told of after its effects may have begun,
// and does nothing to a file.
func (l *Log) Hoist(kind Kind, f func()) {
	from := len(l.Events())
	f()
	l.mu.Lock()
	defer l.mu.Unlock()
	added := l.events[from:]
	if i := slices.IndexFunc(added, func(ev Event) bool { return ev.Kind == kind }); i > 0 {
		cause := added[i]
		copy(added[1:], added[:i])
		added[0] = cause
	}
}

// Events returns those in memory so far.
func (l *Log) Events() []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.events)
}

// Close closes the file.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.buffer.Flush(), l.file.Close())
}

// Merge reads the files of processes that shared a clock, as one history, each time
// that events is ranged over. A file may end in the middle of an event. failure then
// returns any other error.
func Merge(paths ...string) (events iter.Seq[Event], failure func() error) {
	var failed error
	type source struct {
		path    string
		decoder *gob.Decoder
		next    Event
	}
	ended := func(s *source) bool {
		s.next = Event{}
		err := s.decoder.Decode(&s.next)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			failed = errors.Join(failed, fmt.Errorf("read %s: %w", s.path, err))
		}
		return err != nil
	}
	return func(yield func(Event) bool) {
		var sources []*source
		for _, path := range paths {
			file, err := os.Open(path)
			if err != nil {
				failed = errors.Join(failed, err)
				return
			}
			defer file.Close()
			sources = append(sources, &source{path: path, decoder: gob.NewDecoder(bufio.NewReaderSize(file, 64<<10))})
		}
		for sources = slices.DeleteFunc(sources, ended); len(sources) > 0; {
			first := 0
			for i, s := range sources {
				if s.next.Time < sources[first].next.Time {
					first = i
				}
			}
			if !yield(sources[first].next) {
				return
			}
			if ended(sources[first]) {
				sources = slices.Delete(sources, first, first+1)
			}
		}
	}, func() error { return failed }
}
