package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// retentionInterval is how often a member looks for a change of retention.
const retentionInterval = 15 * time.Second

// withRetention returns c with the retention in these settings.
func withRetention(c broker.Claim, s topicSettings) broker.Claim {
	c.Retention, c.RetentionUnknown = s.retention(), !s.readable()
	if c.Retention == forever {
		c.Retention = 0
	}
	if c.RetentionBytes = 0; s.limitsSize() {
		c.RetentionBytes = max(1, s.number(retentionBytes, 0))
	}
	return c
}

// refreshSettings reads the settings of the subscribed topics again.
func (s *subscription) refreshSettings(ctx context.Context) error {
	fresh, err := s.readSettings(ctx, s.existing(s.topics))
	for topic, settings := range fresh {
		if s.settings[topic].readable() && !settings.readable() {
			s.notify(broker.UnsafeTopic, topic, unreadableError(topic))
		}
		s.settings[topic] = settings
	}
	return err
}

// watchRetention ends the session once a claim's retention is out of date.
func (s *session) watchRetention() {
	var topics []string
	for _, c := range s.claims {
		topics = append(topics, c.Topic)
	}
	topics = slices.Compact(topics)
	for pace.Sleep(s.live, retentionInterval) {
		settings, err := s.readSettings(s.live, topics)
		if err != nil {
			continue // heartbeats report an outage, and watch a deleted topic
		}
		for _, c := range s.claims {
			if withRetention(c, settings[c.Topic]) != c {
				s.revoke(fmt.Errorf("the retention of topic %q has changed", c.Topic))
				return
			}
		}
	}
}
