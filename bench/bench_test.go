package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/bench/trial"
)

func TestMain(m *testing.M) {
	beChild()
	os.Exit(m.Run())
}

var realBrokers = strings.TrimPrefix(os.Getenv("MULLIGAN_KAFKA_BROKERS"), "embedded")

func embedded(t *testing.T) string {
	t.Helper()
	c, err := kfake.NewCluster() // of three brokers
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return strings.Join(c.ListenAddrs(), ",")
}

func brokers(t *testing.T) string {
	t.Helper()
	if realBrokers != "" {
		return realBrokers
	}
	return embedded(t)
}

// once runs a round. Each run in it has been checked from the broker.
func once(t *testing.T, args ...string) (outcomes []*outcome, tables string) {
	t.Helper()
	var stdout bytes.Buffer
	outcomes, err := bench(t.Context(), append([]string{"-brokers", brokers(t), "-rounds", "1", "-scale", "0.001"}, args...), &stdout, io.Discard)
	require.NoError(t, err)
	for _, o := range outcomes {
		for _, s := range o.Series {
			if s.Skipped != "" && os.Getenv("MULLIGAN_TEST_ALL") == "" {
				t.Skip(s.Skipped)
			}
			require.Len(t, s.Runs, 1, "%s in %s", s.Peer, o.Name)
		}
	}
	return outcomes, stdout.String()
}

func TestHeadlineScenarios(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	outcomes, tables := once(t, "-scenarios", "^[^w]", "-peers", "mulligan|franz|limit",
		"-svg", filepath.Join(dir, "chart.svg"), "-json", filepath.Join(dir, "runs.json"))
	assert.Len(t, outcomes, len(headline()))
	assert.Contains(t, tables, "### 1% fail (`1pct`)")
	assert.FileExists(t, filepath.Join(dir, "runs.json"))

	svg, err := os.ReadFile(filepath.Join(dir, "chart.svg"))
	require.NoError(t, err)
	assert.NoError(t, xml.Unmarshal(svg, new(struct{})))
	assert.Equal(t, 6, bytes.Count(svg, []byte(`class="ours"`)))
}

func TestWideScenarios(t *testing.T) {
	t.Parallel()
	outcomes, tables := once(t, "-scenarios", "^wide/")
	assert.Len(t, outcomes, len(wide()))
	assert.Contains(t, tables, "### Ten times the work")
}

func TestOtherGoPeers(t *testing.T) {
	t.Parallel()
	once(t, "-scenarios", "^1pct$", "-peers", "kafka-go|watermill")
}

func TestJavaPeers(t *testing.T) {
	if realBrokers == "" {
		t.Skip("set MULLIGAN_KAFKA_BROKERS")
	}
	t.Parallel()
	once(t, "-scenarios", "^1pct$", "-peers", "spring|parallel")
}

func TestAHealthyMessageAllocatesNextToNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	outcomes, _ := once(t, "-scenarios", "^(none|by-key)$", "-peers", "mulligan", "-scale", "0.02", "-cpuprofile", dir)
	for _, o := range outcomes {
		assert.Less(t, allocs.median(o.of(mulligan)), 0.05, o.Name)
	}
	assert.FileExists(t, filepath.Join(dir, "none.mulligan.1.pprof"))
}

func TestTheCheckFindsWrongWork(t *testing.T) {
	t.Parallel()
	c, err := connect(t.Context(), embedded(t))
	require.NoError(t, err)
	defer c.close()
	client, err := kgo.NewClient(kgo.SeedBrokers(c.seeds...))
	require.NoError(t, err)
	defer client.Close()

	s := shape{partitions: 1, keys: 7, valueBytes: 50, messages: 200}
	at := func(offset int64) *kgo.Record { return s.record(c.text, 0, offset) }
	changed := at(100)
	changed.Value[20]++
	for _, test := range []struct {
		commit int64
		copies []*kgo.Record
		want   string
	}{
		{200, []*kgo.Record{at(0), at(100)}, ""},
		{199, []*kgo.Record{at(0), at(100)}, "committed at 199"},
		{200, []*kgo.Record{at(0)}, "holds 1 records, not 2"},
		{200, []*kgo.Record{at(0), at(0)}, "copied twice"},
		{200, []*kgo.Record{at(0), at(1)}, "not a copy of a bad message"},
		{200, []*kgo.Record{at(0), changed}, "differs"},
	} {
		spec := trial.Spec{Task: trial.Task{FailPercent: 1}, Partitions: 1}
		require.NoError(t, c.prepare(t.Context(), s, &spec, s.messages))
		spec.Group, err = c.startGroup(t.Context(), &trial.Spec{Topic: spec.Topic, Partitions: 1, From: test.commit})
		require.NoError(t, err)
		for _, r := range test.copies {
			r.Topic = spec.Moved
		}
		require.NoError(t, client.ProduceSync(t.Context(), test.copies...).FirstErr())

		if err := c.check(t.Context(), &spec, s); test.want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, test.want)
		}
	}
}

func TestAClientOfTheProxiesLearnsOnlyOfThem(t *testing.T) {
	c, err := connect(t.Context(), embedded(t))
	require.NoError(t, err)
	defer c.close()
	addresses, err := startProxies(t.Context(), c.nodes)
	require.NoError(t, err)

	behind, err := connect(t.Context(), addresses[0])
	require.NoError(t, err)
	defer behind.close()
	require.Len(t, behind.nodes, 3)
	for _, node := range behind.nodes {
		assert.Contains(t, addresses, address(node))
	}
}

func TestTheBestPeerIsNeitherMulliganNorALimit(t *testing.T) {
	runs := func(peer string, rates ...int64) *series {
		s := &series{Peer: peer}
		for _, n := range rates {
			s.Runs = append(s.Runs, trial.Result{Messages: n, Elapsed: time.Second})
		}
		return s
	}
	var tables bytes.Buffer
	report(&tables, []*outcome{{Series: []*series{
		runs(mulligan, 9000, 1000, 4000), runs(franzLoop, 1000), runs(franzBest, 1500, 2500), runs(bareFetch, 8000), runs(spring),
	}}})
	assert.Contains(t, tables.String(), "| Mulligan | 4.00k | 1.00k to 9.00k | 2.00x |")
}
