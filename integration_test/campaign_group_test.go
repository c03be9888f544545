//go:build unix

package integration_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
)

// post is the place of one consumer: its link to the cluster, and its present process.
type post struct {
	*process
	name    string
	starts  int
	remote  *scene
	network *proxy
}

// client is the present process's name, in the group and in the history.
func (p *post) client() string { return fmt.Sprint(p.name, p.starts) }

// staff starts a post's next process.
func (c *campaign) staff(p *post) {
	c.t.Helper()
	p.starts++
	p.process = p.remote.spawnProgram(program(c.t, "./campaignworker"), c.topics.Source,
		"-name", p.client(), "-history", c.newHistory(p.client()), "-order", *campaignOrder,
		"-session", campaignSession.String(), "-heartbeat", campaignHeartbeat.String())
	log, file := p.log, filepath.Join(c.dir, p.client()+".log")
	c.t.Cleanup(func() { assert.NoError(c.t, os.WriteFile(file, []byte(strings.Join(log.lines(), "")), 0o600)) })
}

// shutDown sends SIGTERM. A consumer that cannot reach its coordinator in time is
// right to exit with an error, and that is the only one allowed.
func shutDown(p *process) {
	p.t.Helper()
	if err := p.signal(syscall.SIGTERM); err != nil {
		lines := p.log.lines("the last commit failed, so")
		require.NotEmpty(p.t, lines, "the consumer's exit: %v", err)
		p.t.Log(strings.TrimSpace(lines[0]))
	}
}

// roster is how many partitions each client holds, of each topic.
type roster map[string]map[string]int

// awaitGroup waits until the coordinator describes a stable group that passes check.
// No fault excuses a consumer that ends by itself.
func (c *campaign) awaitGroup(check func(roster) error) {
	c.t.Helper()
	await(c.t, func() error {
		c.requireRunning()
		groups, err := c.admin.DescribeGroups(c.ctx(), c.group)
		g, r := groups[c.group], roster{}
		if err := errors.Join(err, g.Err, unless(g.State == "Stable", "the group is %s", g.State)); err != nil {
			return err
		}
		for _, m := range g.Members {
			if r[m.ClientID] != nil {
				return fmt.Errorf("%s is in the group twice", m.ClientID)
			}
			r[m.ClientID] = map[string]int{}
			if assigned, ok := m.Assigned.AsConsumer(); ok {
				for _, t := range assigned.Topics {
					r[m.ClientID][t.Topic] = len(t.Partitions)
				}
			}
		}
		return check(r)
	})
}

func (c *campaign) requireRunning() {
	c.t.Helper()
	for _, p := range c.posts {
		if p.ended() {
			c.t.Fatalf("consumer %s ended by itself: %v", p.client(), p.err)
		}
	}
}

// awaitStaffed waits until the three consumers, and no others, share the source.
func (c *campaign) awaitStaffed() {
	c.t.Helper()
	c.awaitGroup(func(r roster) error {
		for _, p := range c.posts {
			if r[p.client()][c.topics.Source] == 0 {
				return fmt.Errorf("%s holds no partition of the source: %v", p.client(), r)
			}
		}
		return unless(len(r) == len(c.posts), "the group has other members: %v", r)
	})
}

// awaitGone waits until the group has gone on without a client.
func (c *campaign) awaitGone(client string) {
	c.t.Helper()
	c.awaitGroup(func(r roster) error { return unless(r[client] == nil, "%s is still in the group", client) })
}

// awaitProgress waits until the group has committed a message that is yet to be
// produced in each partition of the source, and all that the retry topic now holds.
func (c *campaign) awaitProgress() {
	c.t.Helper()
	var goals kadm.Offsets
	for topic, beyond := range map[string]int64{c.topics.Source: 1, c.topics.Retry: 0} {
		for partition, end := range c.ends(topic) {
			goals.AddOffset(topic, partition, end+beyond, -1)
		}
	}
	// Each advance renews the patience, so a slow machine is not taken for a hang.
	for lag := int64(math.MaxInt64); lag > 0; {
		await(c.t, func() error {
			c.requireRunning()
			require.NoError(c.t, c.stream.failure())
			commits, err := c.commits()
			if err != nil {
				return err
			}
			before, behind := lag, map[string]int64{}
			lag = 0
			goals.Each(func(goal kadm.Offset) {
				commit, _ := commits.Lookup(goal.Topic, goal.Partition)
				if n := goal.At - max(commit.At, 0); n > 0 {
					lag, behind[fmt.Sprint(goal.Topic, "/", goal.Partition)] = lag+n, n
				}
			})
			return unless(lag < before, "the commits stay behind by %v", behind)
		})
	}
}
