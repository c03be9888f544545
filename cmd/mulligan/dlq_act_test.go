package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
)

func (c *cluster) assertNothingWritten() {
	c.t.Helper()
	assert.Zero(c.t, c.size("orders")+c.size("refunds")+c.size("dead.journal"))
}

func TestARedriveIsPreviewedAndDoneOnce(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	preview := c.must("redrive", "--dry-run", "--yes").out
	c.assertNothingWritten()
	assert.Contains(t, preview, "To redrive: 4 letters of dead\n  2 to orders, addressed to billing\n")

	assert.Equal(t, preview+"4 letters redriven.\n", c.must("redrive", "--yes").out)
	assert.Contains(t, c.must("redrive", "--yes").out, "Left out: 4 redriven\n0 letters redriven.")
	assert.Equal(t, []int{3, 1}, []int{c.size("orders"), c.size("refunds")})
}

func TestAnActionsJSONIsItsPlanAndItsResult(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	plan, result, _ := strings.Cut(c.must("redrive", "--yes", "--json", "--to", "refunds", "--limit", "3").out, "\n")

	assert.JSONEq(t, `{"type":"plan","action":"redrive","count":3,"stay_open":3,"over_limit":1,"left_out":{},"already_sent":0,"refused":[],
		"destinations":[{"topic":"refunds","group":"","count":3,"readers":[]}],"warnings":["no group is known to read \"refunds\""],
		"rate":0,"delivery_unconfirmed":false}`, plan)
	assert.JSONEq(t, `{"type":"result","action":"redrive","done":3,"skipped":0,"failed":0,"held_back":0,"unsure":0,"not_reached":0,"delivery_unconfirmed":false}`, result)
	assert.Equal(t, 3, c.size("refunds"))
}

func TestADismissalIsUndoneAndBothAreInTheHistory(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	c.must("dismiss", "--yes", "--source", "orders", "--by", "ana", "--note", "test cards")
	assert.Equal(t, "d", c.keys())
	c.must("restore", "--yes", "--at", "0/1")

	assert.Equal(t, "bd", c.keys())
	assert.Regexp(t, `dismissed by ana: test cards\n.* restored by \S+@\S+\n`, c.must("show", "0/1").out)
	assert.Zero(t, c.size("orders"))
}

func TestAnUnsetVariableNeverWidensARedrive(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	for _, flag := range strings.Fields("cause error key key-base64 source group message-id since until at state limit rate to journal tls-ca sasl") {
		for _, rest := range [][]string{{""}, {" "}, {"--dry-run"}, nil} {
			o := c.dlq(append([]string{"redrive", "--yes", "--" + flag}, rest...)...)
			assert.Equal(t, exitUsage, o.exit, "%s %q", flag, rest)
			assert.Contains(t, o.remarks, "--"+flag)
		}
	}
	c.assertNothingWritten()
}

func TestAMistakeIsNamedAndNothingIsWritten(t *testing.T) {
	c := newCluster(t, fourLetters()...)

	for args, want := range map[string]string{
		"redrive":                              "no terminal to ask on",
		"dismiss":                              "no terminal to ask on",
		"redrive -y --cause ,":                 "the list is empty",
		"redrive -y --cause xyz":               "xyz",
		"redrive -y --limit 0":                 "above 0",
		"redrive -y --limit 1,000":             "digits alone",
		"redrive -y --rate 0":                  "above 0",
		"redrive -y --rate NaN":                "above 0",
		"redrive -y --since 01/02/2026":        "is no time",
		"redrive -y --since 1h --until 2h":     "is not before",
		"redrive -y --source a --source b":     "takes one value",
		"redrive -y --key a --key-base64 Yg==": "not both",
		"redrive -y --at other/0/1":            "is no place",
		"redrive -y --at 0/1,0":                "may be an offset or a partition",
		"redrive -y --state closed":            "closed",
		"redrive -y 0/1":                       "--at before a position",
		"show 0/1-2":                           "not one position",
		"show":                                 "give one position",
	} {
		o := c.dlq(strings.Fields(args)...)
		assert.Equal(t, exitUsage, o.exit, args)
		assert.Contains(t, o.remarks, want, args)
	}
	c.assertNothingWritten()

	for _, args := range [][]string{{"dlq", "sumary"}, {"dlq", "summary"}, {"dlq", "summary", "--brokers", c.addr}} {
		_, _, err := execute(t, args...)
		assert.Equal(t, exitUsage, exitCode(err), args)
	}
}

func TestTheExitCodeTellsHowARedriveEnded(t *testing.T) {
	c := newCluster(t, append(fourLetters(), &kgo.Record{Key: []byte("e")})...)

	assert.Equal(t, exitNoLetter, c.dlq("redrive", "--yes", "--key", "z").exit)
	assert.Equal(t, exitFailed, c.dlq("redrive", "--yes", "--to", "nowhere").exit)
	assert.Equal(t, exitIncomplete, c.dlq("redrive", "--dry-run").exit)
	c.assertNothingWritten()

	o := c.dlq("redrive", "--yes")
	assert.Equal(t, exitIncomplete, o.exit)
	assert.Contains(t, o.out, "Refused: 1, the first at dead/0/4: its headers do not say where it came from")
	assert.Equal(t, "e", c.keys())
}

func TestAnInterruptedRedriveSaysHowToResume(t *testing.T) {
	c := newCluster(t, fourLetters()...)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan outcome, 1)
	go func() {
		ended <- c.dlqUntil(ctx, "redrive", "--yes", "--rate", "0.001", "--limit", "3", "--since", "7d")
	}()
	require.Eventually(t, func() bool { return c.size("orders") == 1 }, time.Minute, 5*time.Millisecond)

	interrupt()

	o := <-ended
	assert.Equal(t, exitInterrupted, o.exit)
	assert.Contains(t, o.out, "1 letter redriven.\n2 not reached.\n")
	_, flags, found := strings.Cut(o.remarks, "in place of yours: ")
	require.True(t, found, o.remarks)
	assert.Contains(t, flags, fmt.Sprint("--limit 2 --since ", time.Now().UTC().AddDate(0, 0, -7).Year()))
	c.must(append([]string{"redrive", "--yes"}, strings.Fields(flags)...)...)
	assert.Equal(t, 3, c.size("orders"))
	assert.Equal(t, "d", c.keys())
}

func TestATrialClosesNothingAndRestoreReopensARedrive(t *testing.T) {
	c := newCluster(t, fourLetters()[:3]...)

	assert.Contains(t, c.must("redrive", "--yes", "--to", "refunds").out, "Staying open: 3, whose group is not known to read refunds")
	assert.Contains(t, c.must("redrive", "--yes", "--to", "refunds").out, "Left out: 3 already sent to refunds")
	assert.Contains(t, c.must("show", "0/0").out, "redriven to refunds (left open) by")
	assert.Contains(t, c.must("redrive", "--yes").out, "3 letters redriven.")

	assert.Contains(t, c.must("restore", "--yes").out, "add --state redriven.\n0 letters restored.")
	c.must("restore", "--yes", "--at", "0/1")
	assert.Equal(t, "b", c.keys())
	c.must("restore", "--yes", "--state", "redriven")
	assert.Equal(t, "abc", c.keys())
	c.must("redrive", "--yes", "--to", "refunds", "--close")
	assert.Empty(t, c.keys())
	assert.Equal(t, []int{3, 6}, []int{c.size("orders"), c.size("refunds")})
}

func TestATransformedLetterIsShownAndNeedsForce(t *testing.T) {
	letter := deadLetter("a", "orders", "billing", "declined", 0)
	checksum := fmt.Sprintf("%016x", broker.Message{Key: letter.Key, Value: letter.Value}.Checksum())
	for _, h := range [][2]string{{"x-moved-to", "dead"}, {"x-moved-checksum", checksum}, {"x-transformed", "key,value"}} {
		letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: h[0], Value: []byte(h[1])})
	}
	c := newCluster(t, letter)

	assert.Equal(t, []any{[]any{"key", "value"}}, c.field("transformed", "show", "0/0"))
	assert.Contains(t, c.must("show", "0/0").out, "Transformed   key, value\n")
	o := c.dlq("redrive", "--yes")
	assert.Equal(t, exitIncomplete, o.exit)
	assert.Contains(t, o.out, "a Transform changed its key and value")
	assert.Zero(t, c.size("orders"))
	assert.Contains(t, c.must("redrive", "--yes", "--force").out, "Warning: a Transform changed 1 of")
	assert.Equal(t, 1, c.size("orders"))
}
