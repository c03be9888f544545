package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func lettersWithSecrets() []*kgo.Record {
	ours := deadLetter("a", "orders", "billing", "dial postgres://app:hunter!@db/shop: refused", 0)
	ours.Value = []byte(`{"hook":"https://web/?token=hunter"}`)
	ours.Headers = append(ours.Headers, kgo.RecordHeader{Key: "authorization", Value: []byte("Bearer hunter")})
	spring := &kgo.Record{Key: []byte("https://hunter@web"), Headers: []kgo.RecordHeader{
		// A summary's example is cut inside this token.
		{Key: "kafka_dlt-exception-message", Value: []byte(strings.Repeat(" ", 497) + "https://hunterhunter@web")},
		{Key: "kafka_dlt-exception-stacktrace", Value: []byte("SQLException: jdbc:mysql://db/shop?password=hunter\n\tat Billing")},
	}}
	return []*kgo.Record{ours, spring}
}

func TestSecretsArePrintedOnlyWhenAskedFor(t *testing.T) {
	c := newCluster(t, lettersWithSecrets()...)
	c.must("dismiss", "--yes", "--key", "a", "--note", "see https://hunter@wiki")
	c.must("restore", "--yes", "--key", "a")

	for _, command := range []string{"summary", "list", "list --limit 5", "show 0/0", "show 0/1"} {
		for _, format := range []string{"--json=false", "--json"} {
			args := append(strings.Fields(command), format)
			masked, whole := c.must(args...), c.must(append(args, "--show-secrets")...)

			assert.NotContains(t, masked.out, "hunt", args)
			assert.Contains(t, masked.out, "://***@", args)
			assert.Contains(t, masked.remarks, "--show-secrets", args)
			assert.Contains(t, whole.out, "hunter", args)
			assert.NotContains(t, whole.out+whole.remarks, "***", args)
		}
	}
}

func TestAMaskedCauseRedrivesItsLettersWhole(t *testing.T) {
	letter := lettersWithSecrets()[0]
	c := newCluster(t, letter)

	c.must("redrive", "--yes", "--to", "refunds", "--force", "--cause", c.field("cause", "summary")[0].(string))

	require.Equal(t, 1, c.size("refunds"))
	c.client.AddConsumeTopics("refunds")
	sent := c.client.PollFetches(t.Context()).Records()[0]
	assert.Equal(t, letter.Value, sent.Value)
	assert.Contains(t, sent.Headers, kgo.RecordHeader{Key: "authorization", Value: []byte("Bearer hunter")})
}
