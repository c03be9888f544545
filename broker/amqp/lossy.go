package amqp

import (
	"fmt"
	"slices"
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// checkDestination refuses a queue that would drop the copies it has confirmed. It
// returns a warning if that cannot be told.
func (b *Broker) checkDestination(c *conn, d broker.Destination) (warning, err error) {
	if !d.Moves || b.cfg.allowsLoss(d.Topic) {
		return nil, nil
	}
	const remedy = "make sure that it is durable, and that no argument or policy gives it a TTL, an expiry or a length limit that drops; " +
		"then list %[1]q in amqp.Config.AllowLossyQueues to end this warning"
	if target, routed := b.cfg.Targets[d.Topic]; routed && !d.Retry {
		return fmt.Errorf("the queue that gets the writes to %q was not checked, because AMQP does not show what is bound to exchange %q; "+remedy,
			d.Topic, target.Exchange), nil
	}
	s, err := c.settings(d.Topic, amqp091.QueueTypeQuorum)
	if err != nil {
		return nil, fmt.Errorf("read the settings of queue %q: %w", d.Topic, err)
	}
	if causes := s.causesOfLoss(); len(causes) > 0 {
		unchecked := "its policies, which AMQP does not show"
		if s.incomplete != nil {
			unchecked += fmt.Sprintf(", and its other arguments, because %v", s.incomplete)
		}
		return nil, queue.Final(fmt.Errorf("queue %q can drop the messages that are moved to it: %s. "+
			"Use a durable queue without these settings, or accept the loss by listing it in amqp.Config.AllowLossyQueues. Not checked: %s",
			d.Topic, strings.Join(causes, ", "), unchecked))
	}
	if s.incomplete != nil {
		return fmt.Errorf("queue %q was not checked, because %w; "+remedy, d.Topic, s.incomplete), nil
	}
	return nil, nil
}

func (c Config) allowsLoss(topic string) bool { return slices.Contains(c.AllowLossyQueues, topic) }

// causesOfLoss describes each setting by which a queue drops messages that nobody has read.
func (s settings) causesOfLoss() (causes []string) {
	if !s.durable {
		causes = append(causes, "it is not durable")
	}
	if s.autoDelete {
		causes = append(causes, "it is auto-delete")
	}
	// A quorum queue takes reject-publish-dlx to mean drop-head.
	quorum, overflow := s.args[amqp091.QueueTypeArg] == amqp091.QueueTypeQuorum, s.args[amqp091.QueueOverflowArg]
	rejects := overflow == amqp091.QueueOverflowRejectPublish || overflow == amqp091.QueueOverflowRejectPublishDLX && !quorum
	forwardsExpired := quorum && rejects && s.has(argDeadLetterExchange) && s.args[argDeadLetterStrategy] == atLeastOnce

	check := func(arg string, harmless bool, remark string) {
		if value, has := s.args[arg]; has && !harmless && value == nil {
			causes = append(causes, "it has "+arg+remark)
		} else if has && !harmless {
			causes = append(causes, fmt.Sprintf("%s is %v%s", arg, value, remark))
		}
	}
	remark := " without x-overflow reject-publish"
	if s.args[amqp091.QueueTypeArg] == amqp091.QueueTypeStream {
		remark = ""
	} else if overflow == nil && s.incomplete != nil {
		remark = " with an x-overflow that could not be read"
	}
	check(amqp091.QueueMaxLenArg, rejects, remark)
	check(amqp091.QueueMaxLenBytesArg, rejects, remark)
	check(amqp091.QueueMessageTTLArg, forwardsExpired, "")
	check(amqp091.QueueTTLArg, false, "")
	check(amqp091.StreamMaxAgeArg, false, "")
	return causes
}
