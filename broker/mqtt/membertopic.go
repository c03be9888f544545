package mqtt

import (
	"slices"
	"sync"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/shortheader"
)

// retryTopic is a retry topic as one group reads it.
type retryTopic struct{ name, group string }

// ofMember returns the subtopic that carries one member's copies. On the topic itself the
// broker would deal them out to all members, also to those that are away. A change to
// this name strands those copies.
func (t retryTopic) ofMember(member string) string { return t.name + "/" + t.group + "/" + member }

// memberTopics sends the copies of a Broker's running consumers to their Member's
// subtopics. It is safe for concurrent use.
type memberTopics struct {
	member string // empty if there is none

	mu   sync.Mutex
	read []retryTopic // once for each consumer
}

// add returns a function that undoes it.
func (t *memberTopics) add(req broker.Request) (remove func()) {
	var added []retryTopic
	for _, name := range retryTopics(req) {
		added = append(added, retryTopic{name, req.Group})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.read = append(t.read, added...)
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, topic := range added {
			i := slices.Index(t.read, topic)
			t.read = slices.Delete(t.read, i, i+1)
		}
	})
}

// route returns the messages as they are to be published.
func (t *memberTopics) route(messages []broker.Message) []broker.Message {
	if t.member == "" {
		return messages
	}
	routed := slices.Clone(messages)
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, m := range messages {
		if topic := (retryTopic{m.Topic, addressee(m)}); slices.Contains(t.read, topic) {
			routed[i] = inTopic(m, topic.ofMember(t.member))
		}
	}
	return routed
}

// addressee returns the group that m is a copy for, or "".
func addressee(m broker.Message) string {
	if value, ok := m.Headers.Lookup(broker.HeaderMovedShort); ok {
		if fields, ok := shortheader.Parse(value, m.Topic, m.Checksum()); ok {
			return fields.RetryGroup
		}
	}
	return m.Headers.Get(broker.HeaderRetryGroup)
}

// inTopic returns m with another topic. A copy's headers count only in the topic that they
// name, so those change with it, and a release that knows no subtopics still sees a copy.
func inTopic(m broker.Message, topic string) broker.Message {
	m.Headers = slices.Clone(m.Headers)
	for i, h := range m.Headers {
		switch {
		case h.Key == broker.HeaderMovedTo && string(h.Value) == m.Topic:
			m.Headers[i].Value = []byte(topic)
		case h.Key == broker.HeaderMovedShort:
			if fields, ok := shortheader.Parse(h.Value, m.Topic, m.Checksum()); ok {
				m.Headers[i].Value = shortheader.Encode(fields, topic, m.Checksum())
			}
		}
	}
	m.Topic = topic
	return m
}

// retryTopics returns what req reads beyond its sources.
func retryTopics(req broker.Request) []string { return req.Reads()[len(req.Topics):] }
