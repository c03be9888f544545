package brokertest

import (
	"cmp"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

// ackRules hold for a broker with no offsets.
var ackRules = []rule{
	{"only what is not acknowledged is delivered again", onlyUnackedReturn},
	{"a redelivery to the only member of a group is marked", redeliveryIsMarked},
	{"an acknowledgement settles no earlier message", ackSettlesNoEarlier},
	{"an acknowledgement in an old session settles nothing", oldAckSettlesNothing},
	{"an unsettled message holds back no other topic", topicsAreApart},
	{"a fetch goes back to what is unsettled, and yields a message larger than it asked for", fetchGoesBack},
	{"the members of a group share the messages, or the second is refused at start", membersShare},
	{"a consumer that needs metadata is refused", metadataIsRefused},
}

func (t *trial) acker(s broker.Session) broker.Acker {
	require.Implements(t, (*broker.Acker)(nil), s)
	return s.(broker.Acker)
}

// empty takes all that a topic holds, up to a last message that it sends.
func (t *trial) empty(topic string) []broker.Message {
	last := unique()
	t.send(topic, broker.Message{Value: []byte(last)})
	sub, s := t.join(topic)
	defer t.leave(sub)
	var all []broker.Message
	for offset := int64(broker.NoOffset); ; {
		for _, m := range t.next(s, 0, offset, 1) {
			require.Equal(t, broker.NoPartition, m.Partition)
			if t.acker(s).Ack(0, m.Offset); string(m.Value) == last {
				return all
			}
			all, offset = append(all, m), m.Offset+1
		}
	}
}

func onlyUnackedReturn(t *trial) {
	topic := t.topic(1)
	t.send(topic, numbered(5)...)
	sub, s := t.join(topic)
	require.Equal(t, []broker.Claim{{Topic: topic, Partition: broker.NoPartition, Offset: broker.NoOffset, Window: s.Claims()[0].Window, QueueLimit: s.Claims()[0].QueueLimit}}, s.Claims())
	got := t.next(s, 0, broker.NoOffset, 5)
	for _, i := range []int{1, 0, 2} {
		assert.False(t, got[i].Redelivered)
		t.acker(s).Ack(0, got[i].Offset)
	}
	require.NoError(t, s.Commit(t.ctx, []broker.Commit{{Offset: 5}}))
	t.leave(sub)

	assert.Equal(t, []string{"3", "4"}, values(t.empty(topic)))
}

// Where members share, a broker may take back what one has left, and deliver it as new.
// HiveMQ does.
func redeliveryIsMarked(t *trial) {
	t.Broker = cmp.Or(t.Sole, t.Broker)
	topic := t.topic(1)
	t.send(topic, numbered(1)...)
	sub, s := t.join(topic)
	assert.False(t, t.next(s, 0, broker.NoOffset, 1)[0].Redelivered)
	t.leave(sub)

	again := t.empty(topic)
	require.Len(t, again, 1)
	assert.True(t, again[0].Redelivered)
}

func ackSettlesNoEarlier(t *trial) {
	topic := t.topic(1)
	t.send(topic, numbered(4)...)
	sub, s := t.join(topic)
	got := t.next(s, 0, 0, 4)
	for _, i := range []int{0, 2, 3} {
		t.acker(s).Ack(0, got[i].Offset)
	}
	t.leave(sub)
	// A protocol may hold the later ones back.
	assert.Contains(t, [][]string{{"1"}, {"1", "2", "3"}}, values(t.empty(topic)))
}

func oldAckSettlesNothing(t *trial) {
	topic := t.topic(1)
	t.send(topic, numbered(3)...)
	sub, old := t.join(topic)
	stale := t.next(old, 0, 0, 3)
	s := t.rejoin(sub)
	require.Error(t, old.Context().Err())
	t.next(s, 0, 0, 3)
	for _, m := range stale {
		t.acker(old).Ack(0, m.Offset)
	}
	assert.ErrorIs(t, old.Commit(t.ctx, nil), broker.ErrRevoked)
	require.NoError(t, s.Commit(t.ctx, nil))
	t.leave(sub)
	assert.Equal(t, []string{"0", "1", "2"}, values(t.empty(topic)))
}

func topicsAreApart(t *trial) {
	stuck, flowing := t.topic(1), t.topic(1)
	sub := t.subscribe(broker.Request{Topics: []string{stuck, flowing}})
	s := t.rejoin(sub)
	t.send(stuck, numbered(1)...)
	t.next(s, 0, 0, 1)
	t.send(flowing, numbered(1)...)
	t.acker(s).Ack(1, t.next(s, 1, 0, 1)[0].Offset)
	t.leave(sub)
	assert.Len(t, t.empty(stuck), 1)
	assert.Empty(t, t.empty(flowing))
}

func fetchGoesBack(t *trial) {
	topic := t.topic(1)
	t.send(topic, numbered(5)...)
	_, s := t.join(topic)
	t.next(s, 0, 0, 5)
	assert.Equal(t, []string{"2"}, values(t.messagesOf(receive(t, open(s, 0, 2, 1)))))
	assert.Equal(t, []string{"1", "2", "3", "4"}, values(t.read(s, 0, 1, 1<<20)))
	assert.Equal(t, broker.Fetched{From: 1, Next: 1, End: 5}, receive(t, open(s, 0, 1, 0)), "a fetch for 0 bytes")
}

func membersShare(t *trial) {
	const atLeast = 20
	topic := t.topic(1)
	sub, first := t.join(topic)
	peer, err := cmp.Or(t.Peer, t.Broker).Subscribe(t.ctx, broker.Request{Group: t.group, Topics: []string{topic}})
	if err != nil {
		require.ErrorContains(t, err, "run one process", "only a broker that cannot share may refuse a member")
		t.leave(sub)
		assert.Len(t, t.passThrough(topic, numbered(atLeast)), atLeast, "the member that was refused takes no share")
		return
	}
	defer t.leave(peer)

	// A broker may choose a member by chance, and may send it nothing more until it has
	// acknowledged what it has.
	sessions := [2]broker.Session{first, t.rejoin(peer)}
	var next [2]int64
	var sent, got []string
	for len(sent) < atLeast || next[0] == 0 || next[1] == 0 {
		value := unique()
		t.send(topic, broker.Message{Value: []byte(value)})
		for sent = append(sent, value); len(got) < len(sent); {
			for i, s := range sessions {
				if receive(t, open(s, 0, next[i], 0)).End > next[i] {
					m := t.next(s, 0, next[i], 1)[0]
					t.acker(s).Ack(0, m.Offset)
					got, next[i] = append(got, string(m.Value)), m.Offset+1
				}
			}
		}
		require.Equal(t, sent, got, "each message goes to one member")
	}
}

func metadataIsRefused(t *trial) {
	_, err := t.Broker.Subscribe(t.ctx, broker.Request{Group: t.group, Topics: []string{t.topic(1)}, Metadata: true})
	assert.ErrorContains(t, err, "CrashGuard")
}
