package deadletter

import (
	"maps"

	"github.com/mulligan/mulligan/broker"
)

// Format is the framework that wrote a dead letter's headers.
type Format string

// The formats.
const (
	Unknown       Format = "unknown"
	Mulligan      Format = "mulligan"
	Silverback    Format = "silverback"
	Spring        Format = "spring"
	KafkaConnect  Format = "kafka-connect"
	KafkaStreams  Format = "kafka-streams"
	ShareGroup    Format = "share-group"
	Watermill     Format = "watermill"
	KafkaKonsumer Format = "kafka-konsumer"
	Karafka       Format = "karafka"
	SmallRye      Format = "smallrye"
	RabbitMQ      Format = "rabbitmq"
)

// field is what a header tells.
type field uint8

const (
	nothing field = iota // that a letter shows; a redrive still leaves it out
	originTopic
	originPartition
	originOffset
	originTime
	originSystem
	failedTopic
	failedGroup
	group
	errorText
	causeText
	errorType
	causeType
	stack
	policy
	attempts
	nextAttempt
	retries
	firstFailed
	failed
	fields
)

// dialect is how one framework writes its headers.
type dialect struct {
	format Format
	binary bool // numbers are big-endian, and times are milliseconds
	firsts bool // each hop adds its origin, so the first is the true one
	yields bool // to any other: a broker writes it, and its place among the headers says nothing
	names  map[string]field
}

// native is Mulligan's dialect, which extends Silverback's.
var native = &dialect{format: Silverback, names: map[string]field{
	broker.HeaderSourceTopic:      originTopic,
	broker.HeaderSourcePartition:  originPartition,
	broker.HeaderSourceOffset:     originOffset,
	broker.HeaderSourceTimestamp:  originTime,
	broker.HeaderFailureTopic:     failedTopic,
	broker.HeaderFailureGroup:     failedGroup,
	broker.HeaderFailureSystem:    originSystem,
	broker.HeaderSourceGroup:      group,
	broker.HeaderFailureReason:    errorText,
	broker.HeaderFailureType:      errorType,
	broker.HeaderFailureStack:     stack,
	broker.HeaderFailurePolicy:    policy,
	broker.HeaderFailedAttempts:   attempts,
	broker.HeaderFirstFailureTime: firstFailed,
	broker.HeaderFailureTime:      failed,
}}

var dialects = []*dialect{
	native,
	{format: Spring, binary: true, firsts: true, names: merge(
		prefixed(map[string]field{
			"original-topic":           originTopic,
			"original-partition":       originPartition,
			"original-offset":          originOffset,
			"original-timestamp":       originTime,
			"original-timestamp-type":  nothing,
			"original-consumer-group":  group,
			"exception-fqcn":           errorType,
			"exception-cause-fqcn":     causeType,
			"exception-message":        errorText,
			"exception-stacktrace":     stack,
			"key-exception-fqcn":       errorType,
			"key-exception-message":    errorText,
			"key-exception-stacktrace": stack,
		}, "kafka_dlt-", "kafka_"),
		map[string]field{
			"kafka_deliveryAttempt":          attempts,
			"retry_topic-attempts":           nextAttempt,
			"retry_topic-backoff-timestamp":  nothing,
			"retry_topic-original-timestamp": nothing,
		},
	)},
	{format: KafkaConnect, names: prefixed(map[string]field{
		"topic":                originTopic,
		"partition":            originPartition,
		"offset":               originOffset,
		"connector.name":       group,
		"task.id":              nothing,
		"stage":                policy,
		"class.name":           nothing,
		"exception.class.name": errorType,
		"exception.message":    errorText,
		"exception.stacktrace": stack,
	}, "__connect.errors.")},
	{format: KafkaStreams, names: prefixed(map[string]field{
		"topic":      originTopic,
		"partition":  originPartition,
		"offset":     originOffset,
		"exception":  errorType,
		"message":    errorText,
		"stacktrace": stack,
	}, "__streams.errors.")},
	{format: ShareGroup, names: prefixed(map[string]field{
		"topic":          originTopic,
		"partition":      originPartition,
		"offset":         originOffset,
		"group":          group,
		"delivery.count": attempts,
		"message":        errorText,
	}, "__dlq.errors.")},
	{format: Watermill, names: map[string]field{
		"topic_poisoned":              originTopic,
		"reason_poisoned":             errorText,
		"handler_poisoned":            policy,
		"subscriber_poisoned":         nothing,
		"_watermill_requeuer_retries": retries,
		"_watermill_delayed_until":    nothing,
		"_watermill_delayed_for":      nothing,
	}},
	{format: KafkaKonsumer, names: map[string]field{
		"x-error-message":       errorText,
		"x-retry-count":         retries,
		"x-retry-attempt-count": nothing,
		"x-produce-time":        failed,
	}},
	{format: Karafka, names: prefixed(map[string]field{
		"topic":          originTopic,
		"partition":      originPartition,
		"offset":         originOffset,
		"consumer_group": group,
		"attempts":       attempts,
		"trace_id":       nothing,
	}, "source_", "original_")},
	{format: SmallRye, names: prefixed(map[string]field{
		"topic":                originTopic,
		"partition":            originPartition,
		"offset":               originOffset,
		"reason":               errorText,
		"cause":                causeText,
		"exception-class-name": errorType,
		"cause-class-name":     causeType,
	}, "dead-letter-")},
	{format: RabbitMQ, yields: true, names: map[string]field{
		"x-first-death-queue":    originTopic,
		"x-first-death-reason":   errorText,
		"x-first-death-exchange": nothing,
		"x-last-death-queue":     nothing,
		"x-last-death-reason":    nothing,
		"x-last-death-exchange":  nothing,
		"x-death":                nothing,
	}},
}

// watermillID is the id that every Watermill message has, failed or not.
const watermillID = "_watermill_message_uuid"

// meaning is a header's place in its dialect.
type meaning struct {
	name    string
	dialect *dialect
	field   field
}

var meanings = func() map[string]*meaning {
	all := make(map[string]*meaning)
	for _, d := range dialects {
		for name, f := range d.names {
			all[name] = &meaning{name, d, f}
		}
	}
	for _, name := range []string{broker.HeaderMovedTo, broker.HeaderMovedChecksum, broker.HeaderPolicyAttempts} {
		all[name] = &meaning{name: name} // known, so that a parser need not look them up
	}
	return all
}()

func prefixed(names map[string]field, prefixes ...string) map[string]field {
	all := make(map[string]field)
	for _, prefix := range prefixes {
		for name, f := range names {
			all[prefix+name] = f
		}
	}
	return all
}

func merge(a, b map[string]field) map[string]field {
	maps.Copy(a, b)
	return a
}
