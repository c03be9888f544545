package amqp

import (
	"context"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// waitQueue is one rung of a retry queue's ladder.
type waitQueue struct {
	retry string
	wait  time.Duration

	leftOver   bool // from a configuration with longer waits; it may still hold copies
	unmarked   bool // it lacks its exchange
	unreadable bool // so it can be watched, but not kept in use
	copies     int  // at the last look
}

func (w *waitQueue) name() string { return rungName(w.retry, w.wait) }

func (w *waitQueue) args() amqp091.Table {
	return amqp091.Table{
		amqp091.QueueTypeArg:       amqp091.QueueTypeQuorum,
		amqp091.QueueMessageTTLArg: w.wait.Milliseconds(),
		argDeadLetterExchange:      "",
		argDeadLetterKey:           w.retry,
		// Without these two, a message may be lost on its way to the retry queue.
		argDeadLetterStrategy:    atLeastOnce,
		amqp091.QueueOverflowArg: amqp091.QueueOverflowRejectPublish,
	}
}

// prepareWaitQueues declares those that d's waits can reach, and finds those that are
// left over. None gets a copy before enableWaitQueues.
func (b *Broker) prepareWaitQueues(c *conn, d broker.Destination, notify func(broker.Notice)) (all []*waitQueue, _ error) {
	longest := highestRung
	if d.Wait > 0 { // else it is unknown
		longest = rungFor(d.Wait, highestRung)
	}
	for wait := lowestRung; wait <= highestRung; wait *= rungFactor {
		w := &waitQueue{retry: d.Topic, wait: wait, leftOver: wait > longest}
		_, err := c.ready(w.name())
		if w.leftOver && err != nil {
			break
		}
		if !w.leftOver {
			if err := w.declare(c, isNoTopic(err), notify); err != nil {
				return nil, err
			}
		}
		switch err := c.ask(w.touch); {
		case err == nil:
		case code(err) != amqp091.AccessRefused:
			return nil, fmt.Errorf("read queue %q: %w. Check that it has a leader; "+
				"if its node was killed while it was being created, it never gets one, and must be deleted", w.name(), err)
		case w.leftOver || b.cfg.allowsLoss(d.Topic):
			w.unreadable = true
		default:
			return nil, queue.Final(fmt.Errorf("queue %q cannot be kept in use, so an expires policy would delete it with its copies; "+
				"give the user the read permission on it, or list %q in amqp.Config.AllowLossyQueues if no such policy applies: %w", w.name(), d.Topic, err))
		}
		all = append(all, w)
	}
	return all, nil
}

// declare creates the queue, or checks its arguments.
func (w *waitQueue) declare(c *conn, missing bool, notify func(broker.Notice)) error {
	marked, err := c.hasExchange(w.name())
	if err != nil {
		return err
	}
	if missing && marked {
		notify(w.lost("while no consumer ran"))
	}
	err = c.declare(w.name(), w.args())
	if code(err) == amqp091.AccessRefused && !missing { // someone with the right has made it
		return nil
	}
	// Without the exchange, another member may have made the queue a moment ago.
	w.unmarked, c.unsaved = !marked, c.unsaved || missing || !marked
	return err
}

// enableWaitQueues lets the queues take copies, once they are on disk. It marks each
// with an exchange of the same name. An exchange does not expire, so one without its
// queue tells a later start that the queue was deleted.
func (b *Broker) enableWaitQueues(ctx context.Context, c *conn, all []*waitQueue) error {
	if err := c.awaitSaved(ctx); err != nil {
		return err
	}
	for _, w := range all {
		if w.unmarked {
			if err := c.ask(func(ch *amqp091.Channel) error {
				return ch.ExchangeDeclare(w.name(), amqp091.ExchangeFanout, true, false, true, false, nil)
			}); err != nil {
				return judge(fmt.Errorf("declare exchange %q: %w", w.name(), err))
			}
		}
		if !w.leftOver {
			b.ladders.extend(w.retry, w.wait)
		}
	}
	return nil
}

// touch uses the queue. For a quorum queue only a read counts as use, so it takes
// the first copy and gives it back. At the delivery limit that copy goes to the retry
// queue, as it does when it expires, and is parked again.
func (w *waitQueue) touch(ch *amqp091.Channel) error {
	if w.unreadable {
		q, err := ch.QueueDeclarePassive(w.name(), true, false, false, false, nil)
		if err == nil {
			w.copies = q.Messages
		}
		return err
	}
	d, took, err := ch.Get(w.name(), false)
	if err != nil {
		return err
	}
	if w.copies = 0; !took {
		return nil
	}
	w.copies = int(d.MessageCount) + 1
	return d.Nack(false, true)
}

func (w *waitQueue) lost(when string) broker.Notice {
	return broker.Notice{Kind: broker.MessagesLost, Topic: w.retry, Count: w.copies, Err: named(fmt.Errorf(
		"wait queue %q was deleted %s, with any copies that waited in it; make sure that no expires policy matches it", w.name(), when))}
}
