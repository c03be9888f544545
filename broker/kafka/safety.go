package kafka

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

// safeguard is a setting in which a destination must not be weaker than its sources.
type safeguard struct {
	name     string
	strength func(topicSettings) int64 // more is safer
	risk     string                    // of a weaker value
}

const (
	riskOfFailure = "a broker's failure can lose a record that was confirmed"
	riskOfPower   = "a power failure can lose a record that was confirmed"
)

var (
	replicaGuard = safeguard{replicationFactor, func(s topicSettings) int64 { return s.number(replicationFactor, 0) }, riskOfFailure}

	// durabilityGuards decide, with the replicas, what a confirmed write survives.
	durabilityGuards = []safeguard{
		{minInSync, func(s topicSettings) int64 { return s.number(minInSync, 0) }, riskOfFailure},
		{uncleanElection, electionStrength, riskOfFailure},
		{flushMessages, func(s topicSettings) int64 { return -s.number(flushMessages, math.MaxInt64) }, riskOfPower},
		{flushMS, func(s topicSettings) int64 { return -s.number(flushMS, math.MaxInt64) }, riskOfPower},
	}

	safeguards = slices.Concat([]safeguard{replicaGuard}, durabilityGuards, []safeguard{
		{retentionMS, func(s topicSettings) int64 { return int64(s.retention()) }, "it deletes a record sooner than the source would"},
		{retentionBytes, sizeStrength, "it deletes records when it grows, however new they are"},
		{maxMessageBytes, func(s topicSettings) int64 { return s.number(maxMessageBytes, 0) }, "it can refuse a message that the source took"},
	})
)

func electionStrength(s topicSettings) int64 {
	if s[uncleanElection] == "false" {
		return 1
	}
	return 0
}

func sizeStrength(s topicSettings) int64 {
	if s.limitsSize() {
		return s.number(retentionBytes, 0)
	}
	return math.MaxInt64
}

// strongest returns the topic with the safest value, or "" if no value is known.
func (g safeguard) strongest(topics []string, settings map[string]topicSettings) string {
	known := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return settings[topic][g.name] == "" })
	if len(known) == 0 {
		return ""
	}
	return slices.MaxFunc(known, func(a, b string) int { return cmp.Compare(g.strength(settings[a]), g.strength(settings[b])) })
}

// weaker reports false if either value is unknown.
func (g safeguard) weaker(s, than topicSettings) bool {
	return s[g.name] != "" && than[g.name] != "" && g.strength(s) < g.strength(than)
}

func (g safeguard) remedy(value string) string {
	if g.name == replicationFactor {
		return fmt.Sprintf("reassign its partitions to %s replicas", value)
	}
	return fmt.Sprintf("set its %s to %s", g.name, value)
}

// withoutSource is what a destination is held to if its sources are on another broker.
var withoutSource = topicSettings{retentionBytes: noLimit, uncleanElection: "false"}

// weaknesses returns an error for each setting in which d is weaker than a source.
func weaknesses(d broker.Destination, settings map[string]topicSettings) (errs []error) {
	own := settings[d.Topic]
	for _, g := range safeguards {
		wanted, comparison := withoutSource, ""
		if len(d.Sources) > 0 {
			source := g.strongest(d.Sources, settings)
			wanted = settings[source]
			comparison = fmt.Sprintf(" and its source %q has %s=%s", source, g.name, wanted[g.name])
		}
		if g.weaker(own, wanted) {
			errs = append(errs, fmt.Errorf("destination %q has %s=%s%s, so %s; %s", d.Topic, g.name, own[g.name], comparison, g.risk, g.remedy(wanted[g.name])))
		}
	}
	return errs
}

// reportUnsafeTopics tells of each topic whose settings are unknown or too weak.
func (s *subscription) reportUnsafeTopics() {
	for _, topic := range allTopics(s.req) {
		if !s.settings[topic].readable() {
			s.notify(broker.UnsafeTopic, topic, unreadableError(topic))
		}
	}
	for _, d := range s.req.Destinations {
		for _, err := range weaknesses(d, s.settings) {
			s.notify(broker.UnsafeTopic, d.Topic, err)
		}
	}
}
