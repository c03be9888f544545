package amqp

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// The arguments of a queue that the client has no constant for.
const (
	argDeliveryLimit      = "x-delivery-limit"
	argDeadLetterExchange = "x-dead-letter-exchange"
	argDeadLetterKey      = "x-dead-letter-routing-key"
	argDeadLetterStrategy = "x-dead-letter-strategy"

	atLeastOnce = "at-least-once"
)

// settings is what a queue was declared with. What a policy sets is not part of it:
// AMQP 0-9-1 does not show policies.
type settings struct {
	durable, autoDelete bool

	// args has nil for an argument whose value the broker did not tell.
	args amqp091.Table

	// incomplete is why the queue may have further settings, or nil.
	incomplete error
}

var (
	errMayNotConfigure = errors.New("the user lacks the configure permission on it")
	errCutOff          = errors.New("the broker cuts its answer off at 255 bytes, and the queue's name or an argument is too long for that")
)

// inequivalent matches RabbitMQ's answer to a declaration that differs from the queue.
// It names the first setting that differs, and then its value unless that is cut off.
var inequivalent = regexp.MustCompile(`(?s)inequivalent arg '([^']+)'(?:.* but current is (?:the value '(.*)' of type '(\w+)'|'(.*)'|(none))$)?`)

// settings reads those of a queue that exists, and is likely to be of this type. AMQP
// has no request for them, so it declares the queue again, and corrects each setting
// that the broker objects to. That changes nothing.
func (c *conn) settings(name, likelyType string) (settings, error) {
	s := settings{durable: true, args: amqp091.Table{amqp091.QueueTypeArg: likelyType}}
	corrected := make(map[string]bool)
	for {
		err := c.ask(func(ch *amqp091.Channel) error {
			_, err := ch.QueueDeclare(name, s.durable, s.autoDelete, false, false, s.args)
			return err
		})
		if code(err) == amqp091.AccessRefused {
			s.incomplete = errMayNotConfigure
			return s, nil
		}
		refusal, _ := errors.AsType[*amqp091.Error](err)
		if code(err) != amqp091.PreconditionFailed {
			return s, judge(err)
		}
		found := inequivalent.FindStringSubmatch(refusal.Reason)
		if found == nil || corrected[found[1]] {
			s.incomplete = err
			return s, nil
		}
		if corrected[found[1]] = true; !s.correct(found) {
			s.incomplete = errCutOff
			return s, nil
		}
	}
}

// correct takes a match of inequivalent, and reports whether it tells the value.
func (s *settings) correct(found []string) bool {
	key, text, wireType, none := found[1], found[2]+found[4], found[3], found[5] != ""
	number, notNumber := strconv.ParseInt(text, 10, 64)
	switch {
	case key == "durable":
		s.durable = false
	case key == "auto_delete":
		s.autoDelete = true
	case none: // only the type was guessed, and a queue without one is classic
		s.args[key] = amqp091.QueueTypeClassic
	case text == "" && wireType == "":
		s.args[key] = nil
		return false
	case wireType == "bool":
		s.args[key] = text == "true"
	case notNumber == nil && !strings.HasSuffix(wireType, "str"):
		s.args[key] = number
	default:
		s.args[key] = text
	}
	return true
}

func (s settings) has(arg string) bool {
	_, has := s.args[arg]
	return has
}
