package main

import (
	"strings"
	"testing"
	"time"

	"github.com/rivo/uniseg"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/printable"
)

func TestSummaryGroupsByCause(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	o := c.must("summary")

	assert.Regexp(t, `^CAUSE +COUNT +FIRST +LAST +SOURCE +ERROR
\w{12}  3 .* orders \(billing\) \+1 +card # declined
\w{12}  1 .* orders \(shipping\) +no such Street
$`, o.out)
	assert.Equal(t, "4 letters with 2 causes.\n", o.remarks)
	assert.Equal(t, []any{3.0, 1.0}, c.field("count", "summary"))
	assert.Contains(t, c.must("summary", "--limit", "1").remarks, "the largest 1")
}

func TestEachFilterNarrowsReadingAndActingAlike(t *testing.T) {
	c := newCluster(t, fourLetters()...)
	causes := c.field("cause", "summary")

	for flags, want := range map[string]string{
		"--cause " + causes[0].(string):                            "abd",
		"--cause " + causes[0].(string) + "," + causes[1].(string): "abcd",
		"--error STREET":                 "c",
		"--source refunds":               "d",
		"--group billing":                "abd",
		"--key b":                        "b",
		"--key-base64 Yw==":              "c",
		"--message-id id-a":              "a",
		"--since 2h":                     "cd",
		"--until 2d":                     "a",
		"--since 2001-01-01 --until 30m": "abc",
		"--at 0/0 --at dead/0/2-":        "acd",
		"--group billing --since 1d":     "bd",
	} {
		filters := strings.Fields(flags)
		assert.Equal(t, want, c.keys(filters...), flags)
		assert.Equal(t, []any{float64(len(want))}, c.field("count", append([]string{"redrive", "--dry-run"}, filters...)...), flags)
	}
}

func TestListShowsTheNewestAndSaysSo(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	o := c.must("list", "--limit", "2")

	assert.Regexp(t, `^AT .*\n0/3 .* open .* refunds +d +card 3333 declined\n0/2 .*\n$`, o.out)
	assert.Contains(t, o.remarks, "The newest 2 of 4 letters")
	assert.Equal(t, "dc", c.keys("--limit", "2"))
}

func TestWhatIsNotOpenIsLeftOutAndCounted(t *testing.T) {
	c := newCluster(t, fourLetters()...)
	c.must("redrive", "--yes", "--limit", "2")
	c.must("dismiss", "--yes", "--key", "c")

	for _, args := range []string{"summary", "list", "list --json", "list --json --limit 9"} {
		assert.Contains(t, c.must(strings.Fields(args)...).remarks, "Left out: 2 redriven, 1 dismissed", args)
	}
	assert.Equal(t, "d", c.keys())
	assert.Equal(t, "abc", c.keys("--state", "Redriven, dismissed"))
	assert.Equal(t, "abcd", c.keys("--state", "all"))
}

func TestJSONLosesNoByte(t *testing.T) {
	c := newCluster(t,
		&kgo.Record{Key: []byte{}, Value: []byte{0xff, 0}, Timestamp: time.UnixMilli(1500), Headers: []kgo.RecordHeader{
			{Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "\xfe", Value: []byte("\u009b<é>")},
		}},
		&kgo.Record{})
	cause := c.field("cause", "summary")[0].(string)

	assert.JSONEq(t, `{"at":"dead/0/0","partition":0,"offset":0,"time":"1970-01-01T00:00:01.500Z","state":"open","format":"unknown",
		"damage":[],"transformed":[],"message_id":"","origin":{"system":"","topic":"","partition":null,"offset":null,"time":null},"group":"","cause":"`+cause+`",
		"error":"","error_type":"","stack":"","policy":"","attempts":0,"redrives":0,"first_failed":null,"failed":"1970-01-01T00:00:01.500Z",
		"key":"","value":{"base64":"/wA="},
		"headers":[{"key":"null","value":null},{"key":"empty","value":""},{"key":{"base64":"/g=="},"value":"\u009b<é>"}],
		"history":[{"at":"dead/0/0","time":"1970-01-01T00:00:01.500Z","error":"","actions":[]}]}`, c.must("show", "0/0", "--json").out)
	assert.Equal(t, []any{"", nil}, c.field("key", "list"))
}

func TestShowLaysAPayloadOut(t *testing.T) {
	deep := strings.Repeat("[", 9000) + strings.Repeat("]", 9000)
	c := newCluster(t, &kgo.Record{Key: []byte{0, 1}, Value: []byte(`{"n":1}`)}, &kgo.Record{Value: []byte(deep)})

	assert.Regexp(t, `\nKey\n  00000000  00 01 .*\n\nValue\n  \{\n    "n": 1\n  \}\n$`, c.must("show", "0/0").out)
	assert.Less(t, len(c.must("show", "0/1").out), 2*len(deep))
	assert.Equal(t, exitNoLetter, c.dlq("show", "0/2").exit)
}

func TestNoEscapeSequenceGetsOut(t *testing.T) {
	const hostile = "x\x1b]0;y\a\u009b2J\u202e\r\x7f\x9b\nPosition"
	r := deadLetter(hostile, "orders", hostile, hostile, 0)
	for _, key := range []string{hostile, broker.HeaderFailureStack, broker.HeaderFailureType, broker.HeaderFailurePolicy} {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: key, Value: []byte(hostile)})
	}
	c := newCluster(t, r, deadLetter("k", hostile, "billing", "", 0))

	for _, args := range [][]string{
		{"summary"}, {"list"}, {"redrive", "--dry-run"}, {"redrive", "--yes", "--by", hostile, "--note", hostile}, {"show", "0/0"}, {"show", "0/1"},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			o := c.dlq(append(args, format)...)
			assert.Contains(t, o.out, "2J", "%v: %s", args, o.remarks)
			assert.True(t, printable.Is(o.out+o.remarks), "%v: %q", args, o)
			assert.NotContains(t, o.out, "\nPosition", args)
		}
	}
	assert.True(t, printable.Is(c.dlq("list", "--"+hostile).remarks))
	assert.True(t, printable.Is(c.dlq("list", "--tls-ca", hostile).remarks))
}

func TestATableFitsItsTerminal(t *testing.T) {
	rows := [][]string{{"KEY", "ERROR"}, {strings.Repeat("k", 500), "declined " + strings.Repeat("注文", 500)}}
	for width, lines := range map[int]int{30: 3, 80: 3, 120: 2} {
		var table strings.Builder
		printTable(&table, width, rows, false)

		assert.Equal(t, lines, strings.Count(table.String(), "\n"))
		assert.Contains(t, table.String(), "declined 注文")
		for row := range strings.Lines(table.String()) {
			assert.LessOrEqual(t, uniseg.StringWidth(row), width)
		}
	}
}

func TestASummaryShowsTheEndThatTellsTwoCausesApart(t *testing.T) {
	wrapping := strings.Repeat("handle the order: ", 20)
	c := newCluster(t, deadLetter("a", "orders", "billing", wrapping+"timeout", 0), deadLetter("b", "orders", "billing", wrapping+"declined", 0))

	assert.Regexp(t, `(?s)(timeout|declined)\n.*(timeout|declined)\n`, c.must("summary").out)
	for _, width := range []int{80, 200, 500} {
		var table strings.Builder
		printTable(&table, width, [][]string{{"CAUSE", "ERROR"}, {"x", wrapping + "timeout"}}, true)
		assert.Contains(t, table.String(), wrapping+"timeout\n", width)
	}
}

func TestShowNamesTheBrokerThatALetterCameFrom(t *testing.T) {
	letter := deadLetter("a", "sensors/7", "meters", "no reading", 0)
	letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: "x-failure-system", Value: []byte("mqtt")})
	c := newCluster(t, letter)

	assert.Regexp(t, `Origin +sensors/7 on mqtt\n`, c.must("show", "0/0").out)
	assert.Contains(t, c.must("list", "--json").out, `"origin":{"system":"mqtt","topic":"sensors/7"`)
}

func TestTheShellCompletesCausesAndStates(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	causes, _, err := execute(t, append([]string{"__complete"}, c.arguments("redrive", "--cause", "")...)...)
	require.NoError(t, err)
	assert.Contains(t, causes, c.field("cause", "summary")[0].(string)+"\tcard # declined\n")

	states, _, err := execute(t, "__complete", "dlq", "list", "--state", "")
	require.NoError(t, err)
	assert.Contains(t, states, "dismissed\n")
}
