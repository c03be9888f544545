package kafka

import (
	"bufio"
	"bytes"
	"errors"

	"github.com/segmentio/kafka-go/protocol/consumer"
)

// What members tell each other passes through the broker unchecked, and kafka-go
// would allocate whatever count it claims. Every version begins as version 0 does.

var errMemberData = errors.New("it is not in the format of Kafka's consumers; does another kind of client use this group?")

// subscribedTopics reads a member's subscription.
func subscribedTopics(data []byte) (topics []string, err error) {
	err = eachTopic(data, func(_ *wire, topic string) { topics = append(topics, topic) })
	return topics, err
}

// assignedPartitions reads an assignment. An empty one assigns nothing.
func assignedPartitions(data []byte) (assigned []consumer.TopicPartition, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	err = eachTopic(data, func(w *wire, topic string) {
		t := consumer.TopicPartition{Topic: topic}
		for n := w.int32(); n > 0 && w.err == nil; n-- {
			t.Partitions = append(t.Partitions, w.int32())
		}
		assigned = append(assigned, t)
	})
	return assigned, err
}

func eachTopic(data []byte, each func(w *wire, topic string)) error {
	w := &wire{r: bufio.NewReader(bytes.NewReader(data)), left: len(data)}
	w.skip(2) // version
	for n := w.int32(); n > 0 && w.err == nil; n-- {
		each(w, string(w.bytes(int(w.int16()))))
	}
	if w.err != nil {
		return errMemberData
	}
	return nil
}
