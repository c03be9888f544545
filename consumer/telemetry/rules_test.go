package telemetry_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/mulligan/mulligan/consumer/consumertest"
)

var (
	grouping = regexp.MustCompile(`by \(([^)]*)\)`)
	selector = regexp.MustCompile(`\b([a-zA-Z_]\w*)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`^(\w+)=~?"([^"]*)"$`)
	quoted   = regexp.MustCompile(`\$labels\.(\w+)`)

	// Any other word in a rule must be a metric.
	promQL = strings.Fields("group sum max rate increase last_over_time unless or offset")
)

func doc(t *testing.T, name string) string {
	text, err := os.ReadFile("../../docs/" + name)
	require.NoError(t, err)
	return string(text)
}

// The consumer is healthy and idle, since a series must be there before its trouble.
func TestEveryMetricLabelAndValueInTheAlertRulesIsExported(t *testing.T) {
	var exported []sample
	l := newLab(t)
	consumertest.Run(t, l.config(move("D")), func(t *testing.T, _ *kit) { exported = l.scrape(t) })

	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(doc(t, "alerts.yml")), &file))
	require.Len(t, file.Groups, 1)
	require.NotEmpty(t, file.Groups[0].Rules)
	for _, rule := range file.Groups[0].Rules {
		t.Run(rule.Alert, func(t *testing.T) {
			assert.Contains(t, doc(t, "runbook.md"), "| `"+rule.Alert+"` |")
			var grouped []string
			for _, by := range grouping.FindAllStringSubmatch(rule.Expr, -1) {
				grouped = append(grouped, strings.Split(by[1], ", ")...)
			}
			for _, label := range quoted.FindAllStringSubmatch(rule.Annotations["summary"], -1) {
				assert.Contains(t, grouped, label[1])
			}
			selectors := slices.DeleteFunc(selector.FindAllStringSubmatch(grouping.ReplaceAllString(rule.Expr, ""), -1),
				func(s []string) bool { return slices.Contains(promQL, s[1]) })
			require.NotEmpty(t, selectors)
			for _, s := range selectors {
				checkSelector(t, exported, s[1], s[2], grouped)
			}
		})
	}
}

// checkSelector demands a series, with the grouped labels, for each value that matchers name.
func checkSelector(t *testing.T, exported []sample, name, matchers string, grouped []string) {
	series := slices.DeleteFunc(slices.Clone(exported), func(s sample) bool {
		return s.name != name || slices.ContainsFunc(grouped, func(label string) bool { return s.labels[label] == "" })
	})
	require.NotEmpty(t, series, "%s with %v", name, grouped)
	if matchers == "" {
		return
	}
	m := matcher.FindStringSubmatch(matchers)
	require.NotNil(t, m, "this test cannot read {%s}", matchers)
	for value := range strings.SplitSeq(m[2], "|") {
		assert.True(t, slices.ContainsFunc(series, func(s sample) bool { return s.labels[m[1]] == value }), "%s{%s=%q}", name, m[1], value)
	}
}

func TestTheManualNamesEveryMetricAndNoOther(t *testing.T) {
	l := newLab(t)
	consumertest.Run(t, l.config(move("D")), func(t *testing.T, k *kit) {
		k.Send("T", "bad")
		k.Settle()
		var exported, listed []string
		for _, s := range l.scrape(t) {
			if s.name != "target_info" {
				exported = append(exported, strings.TrimSuffix(s.name, "_count"))
			}
		}
		for _, row := range regexp.MustCompile("(?m)^\\| `[a-z.]+` \\| `(\\w+)` \\|").FindAllStringSubmatch(doc(t, "telemetry.md"), -1) {
			listed = append(listed, row[1])
		}
		assert.ElementsMatch(t, slices.Compact(exported), listed)
	})
}
