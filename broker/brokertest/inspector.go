package brokertest

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

// inspectorRules hold for a [broker.Inspector].
var inspectorRules = []rule{
	{"a group that does not exist is described as zero", missingGroup},
	{"a group is described by its members, their topics and its commits", groupIsDescribed},
	{"a group in a rebalance has members, and all of its topics or none", rebalancingGroup},
	{"an ordinary topic is not compacted, and a missing one is an error", ordinaryTopicIsNotCompacted},
}

func (t *trial) inspector() broker.Inspector { return t.Broker.(broker.Inspector) }

func (t *trial) describeGroup() broker.Group {
	g, err := t.inspector().DescribeGroup(t.ctx, t.group)
	require.NoError(t, err)
	return g
}

func missingGroup(t *trial) {
	for range 2 {
		assert.Zero(t, t.describeGroup())
	}
}

func groupIsDescribed(t *trial) {
	source, retry, left := t.topic(2), t.topic(1), t.topic(1)
	sub, s := t.join(left)
	require.NoError(t, s.Commit(t.ctx, []broker.Commit{{Offset: 0}}))
	t.leave(sub)

	sub = t.subscribe(broker.Request{Topics: []string{source}, Destinations: []broker.Destination{{Topic: retry, Retry: true}}})
	s = t.rejoin(sub)
	claim := slices.IndexFunc(s.Claims(), func(c broker.Claim) bool { return c.Topic == source && c.Partition == 1 })
	require.NoError(t, s.Commit(t.ctx, []broker.Commit{{Claim: claim, Offset: 3, Metadata: "note"}}))
	commits := []broker.Claim{{Topic: left}, {Topic: source, Partition: 1, Offset: 3, Metadata: "note"}}

	g := t.describeGroup()
	assert.Equal(t, 1, g.Members)
	assert.ElementsMatch(t, []string{source, retry}, g.Topics)
	assert.ElementsMatch(t, commits, g.Commits)

	t.leave(sub)
	g = t.describeGroup()
	assert.Zero(t, g.Members)
	assert.Nil(t, g.Topics)
	assert.ElementsMatch(t, commits, g.Commits)
}

func rebalancingGroup(t *trial) {
	first, second := t.topic(1), t.topic(1)
	sub, old := t.join(first)
	other := t.subscribe(broker.Request{Topics: []string{second}})
	joined := make(chan error, 1)
	go func() {
		_, err := other.Join(t.ctx)
		joined <- err
	}()
	receive(t, old.Context().Done())
	g := t.describeGroup()
	assert.Positive(t, g.Members)
	if g.Topics != nil {
		assert.ElementsMatch(t, []string{first, second}, g.Topics)
	}

	t.rejoin(sub)
	require.NoError(t, receive(t, joined))
	g = t.describeGroup()
	assert.Equal(t, 2, g.Members)
	assert.ElementsMatch(t, []string{first, second}, g.Topics)
}

func ordinaryTopicIsNotCompacted(t *trial) {
	compacted, err := t.inspector().IsCompacted(t.ctx, t.topic(1))
	require.NoError(t, err)
	assert.False(t, compacted)
	_, err = t.inspector().IsCompacted(t.ctx, unique())
	assert.ErrorIs(t, err, broker.ErrNoTopic)
}
