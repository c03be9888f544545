package consumer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// committer stores the partitions' progress.
type committer struct {
	g    *generation
	wake signal

	mu     sync.Mutex      // held across a commit, so that they stay in order
	stored []broker.Commit // by claim
}

// signal wakes one goroutine without blocking. Several wakes may count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newCommitter(g *generation) *committer {
	c := &committer{g: g, wake: newSignal()}
	for i, claim := range g.session.Claims() {
		c.stored = append(c.stored, broker.Commit{Claim: i, Offset: claim.Offset, Metadata: claim.Metadata})
	}
	return c
}

// serve commits on the interval, and when woken, until the drain begins.
func (c *committer) serve(ctx context.Context) {
	interval := time.NewTicker(c.g.cfg.CommitInterval)
	defer interval.Stop()
	for {
		select {
		case <-c.g.live.Done():
			return
		case <-interval.C:
		case <-c.wake:
		}
		_ = c.flush(ctx) // reported, and made up for by the next
	}
}

// flush commits whatever has changed.
func (c *committer) flush(ctx context.Context) error {
	c.mu.Lock()
	var commits []broker.Commit
	c.g.each(func(p *partition) {
		if now := p.progress(); now.Offset != broker.NoOffset && now != c.stored[p.index] {
			commits = append(commits, now)
		}
	})
	var err error
	if len(commits) > 0 {
		err = c.g.session.Commit(ctx, commits)
	}
	if err == nil {
		for _, commit := range commits {
			c.stored[commit.Claim] = commit
		}
	}
	c.mu.Unlock()

	if err != nil {
		if !errors.Is(err, context.Canceled) || c.g.live.Err() != nil {
			c.g.report.emit(&Event{Kind: CommitFailed, Err: err})
		}
		return err
	}
	for _, commit := range commits {
		c.g.report.emit(c.g.partitions[commit.Claim].event(Committed, commit.Offset))
	}
	return nil
}

func (c *committer) offset(p *partition) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stored[p.index].Offset
}

// progress returns what to commit for p: its first unsettled message.
func (p *partition) progress() broker.Commit {
	offset := p.position
	if first := p.entries.First(); first != nil {
		offset = first.Value.msg.Offset
	}
	return broker.Commit{Claim: p.index, Offset: offset}
}
