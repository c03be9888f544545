package demo

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAReportAddsUpOnlyIfEveryOrderEndedAsItShould(t *testing.T) {
	n := newNames(freshPrefix())
	orders := []order{
		{ID: "a", want: []outcome{chargedAtOnce}},
		{ID: "b", want: []outcome{chargedLater}},
		{ID: "c", want: []outcome{deadLettered, notified}},
	}
	receipt := func(id string, how outcome) *kgo.Record {
		return &kgo.Record{Topic: n.receipts, Key: []byte(id), Value: []byte(how)}
	}
	a, b := receipt("a", chargedAtOnce), receipt("b", chargedLater)
	dead := &kgo.Record{Topic: n.dead, Key: []byte("c")}
	notice := &kgo.Record{Topic: n.failed, Key: []byte("c")}

	for name, tc := range map[string]struct {
		records  []*kgo.Record
		row, err string
	}{
		"all there":        {[]*kgo.Record{notice, b, dead, a}, `lost +0 +0`, ""},
		"a duplicate":      {[]*kgo.Record{a, a, b, dead, notice}, `duplicates +1`, ""},
		"one lost":         {[]*kgo.Record{a, dead, notice}, `lost +1 +0`, "1 of 3 orders do not add up: b"},
		"no notification":  {[]*kgo.Record{a, b, dead}, `notified +0 +1`, "1 of 3 orders do not add up: c"},
		"charged and dead": {[]*kgo.Record{a, b, dead, notice, receipt("c", chargedLater)}, `retry topic +2 +1`, "1 of 3 orders do not add up: c"},
		"two swapped":      {[]*kgo.Record{receipt("a", chargedLater), receipt("b", chargedAtOnce), dead, notice}, `at once +1 +1`, "2 of 3 orders do not add up: a"},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			err := newReport(orders, n, tc.records).write(&out)

			assert.Regexp(t, tc.row, out.String())
			if tc.err == "" {
				assert.NoError(t, err)
				assert.Contains(t, out.String(), "All 3 orders are accounted for.")
			} else {
				assert.ErrorContains(t, err, tc.err)
				assert.NotContains(t, out.String(), "accounted for")
			}
		})
	}
}
