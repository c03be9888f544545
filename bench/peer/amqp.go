package peer

import (
	"bufio"
	"context"
	"errors"
	"net"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker/amqp"
)

// MulliganAMQP runs with default settings.
func MulliganAMQP(ctx context.Context, t *trial.Trial) error {
	b, err := amqp.New(amqp.Config{URLs: t.Brokers})
	if err != nil {
		return err
	}
	defer b.Close()
	return mulliganOn(ctx, b, t)
}

// The bare loops have Mulligan's window, and acknowledge a quarter of it at a time.
const (
	amqpWindow   = 256
	amqpAckEvery = amqpWindow / 4
)

// AMQPWaiting waits for each dead letter's confirmation before it goes on.
func AMQPWaiting(ctx context.Context, t *trial.Trial) error { return amqpLoop(ctx, t, true) }

// AMQPPipelined goes on while dead letters are being confirmed, and acknowledges up
// to the first that is not.
func AMQPPipelined(ctx context.Context, t *trial.Trial) error { return amqpLoop(ctx, t, false) }

// amqpLetter is a dead letter under way, and the tag of its source.
type amqpLetter struct {
	*amqp091.DeferredConfirmation
	source uint64
}

func amqpLoop(ctx context.Context, t *trial.Trial, waits bool) error {
	writer, out, err := DialAMQP(t.Brokers[0])
	if err != nil {
		return err
	}
	defer writer.Close()
	reader, in, err := DialAMQP(t.Brokers[0])
	if err != nil {
		return err
	}
	defer reader.Close()
	returns := out.NotifyReturn(make(chan amqp091.Return, amqpWindow))
	if err := errors.Join(out.Confirm(false), in.Qos(amqpWindow, 0, false)); err != nil {
		return err
	}
	deliveries, err := in.Consume(t.Topic, "bare", false, false, false, false, nil)
	if err != nil {
		return err
	}

	var handled, acked uint64
	var letters []amqpLetter
	for total := uint64(t.Messages()); acked < total; {
		next, confirmed := deliveries, (<-chan struct{})(nil)
		if len(letters) > 0 {
			if confirmed = letters[0].Done(); waits {
				next = nil
			}
		}
		select {
		case <-confirmed:
			if !letters[0].Acked() || len(returns) > 0 {
				return errors.New("the broker did not take a dead letter")
			}
			letters = letters[1:]
			t.Confirm(1)
		case d, open := <-next:
			if !open {
				return amqp091.ErrClosed
			}
			if handled = d.DeliveryTag; !succeeds(t, d.Body) {
				c, err := out.PublishWithDeferredConfirm("", t.Moved, true, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, MessageId: d.MessageId, Body: d.Body})
				if err != nil {
					return err
				}
				letters = append(letters, amqpLetter{c, d.DeliveryTag})
			}
		}
		settled := handled
		if len(letters) > 0 {
			settled = letters[0].source - 1
		}
		if settled >= acked+amqpAckEvery || settled == total {
			if acked = settled; in.Ack(settled, true) != nil {
				return amqp091.ErrClosed
			}
		}
	}
	<-ctx.Done()
	return in.Cancel("bare", false) // its answer shows that the broker has the acknowledgements
}

func succeeds(t *trial.Trial, value []byte) bool {
	for range trial.Tries {
		if t.Handle(0, value, 0) == nil {
			return true
		}
	}
	return false
}

// DialAMQP returns a connection with a read buffer as large as Mulligan's, and a channel.
func DialAMQP(url string) (*amqp091.Connection, *amqp091.Channel, error) {
	conn, err := amqp091.DialConfig(url, amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
		tcp, err := net.Dial(network, address)
		return amqpSocket{tcp, bufio.NewReaderSize(tcp, 64<<10)}, err
	}})
	if err != nil {
		return nil, nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, ch, nil
}

type amqpSocket struct {
	net.Conn
	in *bufio.Reader
}

func (s amqpSocket) Read(p []byte) (int, error) { return s.in.Read(p) }
