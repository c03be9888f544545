//go:build unix

package integration_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/integration_test/internal/workload"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

// judge checks the consumers' histories against the promise, and the topics
// against the workload.
func (c *campaign) judge(produced int) {
	require.Equal(c.t, produced, c.size(c.topics.Source), "the records in the source")
	lasting := func(m workload.Message) bool { return m.Lasting }
	dead := c.assertHolds(c.topics.Dead, produced, lasting)
	c.assertHolds(c.topics.Notices, produced, lasting)
	c.assertHolds(c.topics.Retry, produced, func(m workload.Message) bool { return m.Delayed })

	events, failure := history.Merge(c.histories...)
	report := history.Check(history.Spec{
		Routes:      []history.Route{c.topics.Route()},
		Order:       checkedOrders[*campaignOrder],
		Concurrency: workload.Concurrency,
		Messages:    produced,
		Stored:      func(topic string, id int) bool { return topic == c.topics.Dead && dead[id] },
		Slack:       5 * time.Millisecond,
	}, events)
	require.NoError(c.t, failure())

	worst := slices.MaxFunc(report.Periods, func(a, b history.Period) int { return cmp.Compare(a.Stall, b.Stall) })
	c.t.Logf("\n%s\n%v\nThe longest stall came with: %s", byFault(report.Periods), report, worst.Remark)
	for i, v := range report.Violations {
		if c.t.Error(v); i == 0 {
			c.t.Log("\n" + history.Trace(events, v))
		}
	}
}

// assertHolds checks that a topic has the messages that belong there, and no others.
func (c *campaign) assertHolds(topic string, produced int, belongs func(workload.Message) bool) (found map[int]bool) {
	records := c.read(topic)
	found = map[int]bool{}
	for _, r := range records {
		found[record.ID(broker.Message{Value: r.Value})] = true
	}
	stray := maps.Clone(found)
	var absent []int
	for id := range produced {
		if belongs(workload.Of(id)) {
			if delete(stray, id); !found[id] {
				absent = append(absent, id)
			}
		}
	}
	c.t.Logf("%s has %d messages in %d records", strings.TrimPrefix(topic, c.prefix), len(found), len(records))
	assert.NotEmpty(c.t, found, "nothing reached %s", topic)
	assert.Empty(c.t, absent, "absent from %s", topic)
	assert.Empty(c.t, stray, "should not be in %s", topic)
	return found
}

// byFault sums up the periods that have the same faults.
func byFault(periods []history.Period) string {
	same := map[string][]history.Period{}
	for _, p := range periods {
		same[p.Remark] = append(same[p.Remark], p)
	}
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "fault\ttimes\tduplicates\tlongest stall")
	for _, name := range slices.Sorted(maps.Keys(same)) {
		var sum history.Period
		for _, p := range same[name] {
			sum.Duplicates, sum.Stall = sum.Duplicates+p.Duplicates, max(sum.Stall, p.Stall)
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%.1f s\n", name, len(same[name]), sum.Duplicates, sum.Stall.Seconds())
	}
	w.Flush()
	return text.String()
}
