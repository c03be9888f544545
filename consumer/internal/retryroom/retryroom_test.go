package retryroom_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/retryroom"
)

// recorder is a writer, and the receipt of its writes.
type recorder struct {
	messages []broker.Message
	receipts []broker.Receipt
	results  []error
}

func (r *recorder) Write(m broker.Message, receipt broker.Receipt) {
	r.messages, r.receipts = append(r.messages, m), append(r.receipts, receipt)
}

func (r *recorder) Close()                                         {}
func (r *recorder) Done(err error)                                 { r.results = append(r.results, err) }
func (r *recorder) Shrink(m broker.Message) (broker.Message, bool) { return m, false }

func (r *recorder) write(to *retryroom.Topic, n int) {
	for range n {
		to.Write(broker.Message{Topic: "R"}, r, retryroom.Source{})
	}
}

func (r *recorder) confirm() {
	for len(r.receipts) > 0 { // confirming one may send another
		next := r.receipts[0]
		r.receipts = r.receipts[1:]
		next.Done(nil)
	}
}

// comeBack has the topic read the recorded writes, from an offset on, and confirms them.
func (r *recorder) comeBack(t *retryroom.Topic, offset int64) {
	for next := offset; int(next-offset) < len(r.messages); next++ { // reading one may send another
		m := r.messages[next-offset]
		m.Offset = next
		t.Read(&m)
		r.confirm()
	}
}

func open(window int, last *retryroom.Topics) (*recorder, *retryroom.Topics, *retryroom.Topic) {
	r := new(recorder)
	all := retryroom.New(r, func() {})
	return r, all, all.Add(broker.Claim{Topic: "R", Window: window, QueueLimit: 100}, last)
}

func TestOneCopyFindsOutWhatAnEarlierProcessLeft(t *testing.T) {
	r, _, topic := open(10, nil)
	r.write(topic, 200)
	assert.Empty(t, r.messages)
	assert.True(t, topic.Need(0, true).Guessed)
	topic.FindEnd()
	topic.FindEnd()
	assert.Len(t, r.messages, 1)

	r.comeBack(topic, 30)
	assert.Len(t, r.messages, 95-30)
	assert.Equal(t, retryroom.Need{Acks: true, Places: 200 - 65}, topic.Need(0, true))

	topic.Acknowledged(10)
	r.confirm()
	assert.Len(t, r.messages, 75)
}

func TestALargeWindowTakesCopiesOnlyAsFastAsTheyComeBack(t *testing.T) {
	r, _, topic := open(1000, nil)
	topic.FoundEmpty()
	r.write(topic, 2000)
	assert.Len(t, r.messages, 95, "if the connection ends, only the queue keeps these")
	r.comeBack(topic, 0)
	assert.Len(t, r.messages, 995)
}

func TestTheNextSessionCountsTheWritesThatWereCutOff(t *testing.T) {
	r, last, topic := open(10, nil)
	topic.FoundEmpty()
	r.write(topic, 40)
	last.Close()
	for _, receipt := range r.receipts {
		receipt.Done(broker.ErrClosed)
	}

	r, _, topic = open(10, last)
	r.write(topic, 200)
	r.confirm()
	assert.Len(t, r.messages, 55)
}

func TestEveryUnconfirmedWriteHasRoomToBeStoredTwice(t *testing.T) {
	r, _, topic := open(10, nil)
	topic.FoundEmpty()
	r.write(topic, 200)
	assert.Len(t, r.messages, 49)
}

func TestARefusedWriteGivesItsPlaceBack(t *testing.T) {
	r, _, topic := open(10, nil)
	topic.FoundEmpty()
	r.write(topic, 200)
	r.receipts[0].Done(errors.New("refused"))
	r.receipts = r.receipts[1:]
	r.confirm()
	assert.Len(t, r.messages, 96)
}

func TestNoWriteWaitsAfterClose(t *testing.T) {
	r, all, topic := open(10, nil)
	r.write(topic, 3)
	all.Close()
	assert.Equal(t, slices.Repeat([]error{retryroom.ErrClosed}, 3), r.results)
	assert.False(t, topic.Write(broker.Message{Topic: "R"}, r, retryroom.Source{}))
}
