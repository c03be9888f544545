package amqp

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/internal/queue"
)

func (c *conn) checkJournalLimits(journal, about string) error {
	const remedy = "so it would forget what was done; move its messages to a stream with no limit, and name that as the journal"
	args, _, err := c.streamArguments(journal)
	if err != nil {
		return err
	}
	if _, limited := args[amqp091.StreamMaxLenBytesArg]; limited {
		return queue.Final(fmt.Errorf("the journal %q has %s, %s", journal, amqp091.StreamMaxLenBytesArg, remedy))
	}
	if maxAge(args) == 0 {
		return nil
	}
	if is, err := c.isStream(about); !is {
		return err
	}
	letters, complete, err := c.streamArguments(about)
	if maxAge(letters) > maxAge(args) || maxAge(letters) == 0 && complete {
		return queue.Final(fmt.Errorf("the journal %q has a lower %s than %q, %s", journal, amqp091.StreamMaxAgeArg, about, remedy))
	}
	return err
}

// inequivalent matches RabbitMQ's answer to a declaration that lacks an argument of
// the queue. The answer is cut at 255 bytes, so the value may be missing.
var inequivalent = regexp.MustCompile(`inequivalent arg '([^']+)'(?:.* current is (?:the value )?'([^']*)')?`)

// streamArguments returns the arguments of a stream that exists. AMQP has no request
// for them, so it declares the stream again and adds each argument that the broker
// misses. That changes nothing. complete is false if the broker does not tell all,
// as to a user who may not configure the stream.
func (c *conn) streamArguments(name string) (args amqp091.Table, complete bool, err error) {
	args = amqp091.Table{amqp091.QueueTypeArg: amqp091.QueueTypeStream}
	for {
		switch err = c.declare(name, args); code(err) {
		case amqp091.AccessRefused:
			return args, false, nil
		case amqp091.PreconditionFailed:
		default:
			return args, err == nil, err
		}
		found := inequivalent.FindStringSubmatch(err.Error())
		if found == nil || args[found[1]] != nil {
			return args, false, nil
		}
		if n, err := strconv.ParseInt(found[2], 10, 64); err == nil {
			args[found[1]] = n
		} else if args[found[1]] = found[2]; found[2] == "" {
			return args, false, nil
		}
	}
}

const day = 24 * time.Hour

var ageUnits = map[byte]time.Duration{'Y': 365 * day, 'M': 30 * day, 'D': day, 'h': time.Hour, 'm': time.Minute, 's': time.Second}

// maxAge reads a limit such as "7D", in seconds. It returns 0 if there is none.
func maxAge(args amqp091.Table) float64 {
	age, _ := args[amqp091.StreamMaxAgeArg].(string)
	if age == "" {
		return 0
	}
	count, _ := strconv.ParseFloat(age[:len(age)-1], 64)
	return count * ageUnits[age[len(age)-1]].Seconds()
}
