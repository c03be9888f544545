package amqp

import (
	"fmt"
	"strconv"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/internal/queue"
)

func (c *conn) checkJournalLimits(journal, about string) error {
	const remedy = "so it would forget what was done; move its messages to a stream with no limit, and name that as the journal"
	own, err := c.settings(journal, amqp091.QueueTypeStream)
	if err != nil {
		return err
	}
	if own.has(amqp091.StreamMaxLenBytesArg) {
		return queue.Final(fmt.Errorf("the journal %q has %s, %s", journal, amqp091.StreamMaxLenBytesArg, remedy))
	}
	if maxAge(own.args) == 0 {
		return nil
	}
	if is, err := c.isStream(about); !is {
		return err
	}
	letters, err := c.settings(about, amqp091.QueueTypeStream)
	if err == nil && (maxAge(letters.args) > maxAge(own.args) || maxAge(letters.args) == 0 && letters.incomplete == nil) {
		return queue.Final(fmt.Errorf("the journal %q has a lower %s than %q, %s", journal, amqp091.StreamMaxAgeArg, about, remedy))
	}
	return err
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
