package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/wake"
	"github.com/mulligan/mulligan/internal/lanes"
	"github.com/mulligan/mulligan/internal/ledger"
)

// A commit that failed or was slow may have left a try on its way, which would
// undo a later one. So for a while after it, unchanged progress is sent too.
const (
	slowCommit = 400 * time.Millisecond
	doubtFor   = time.Minute
)

// committer stores the partitions' progress.
type committer struct {
	g    *generation
	wake wake.Signal

	turn       chan struct{}   // held across a commit, so that they stay in order
	stored     []broker.Commit // by claim
	doubtUntil time.Time
}

func newCommitter(g *generation) *committer {
	c := &committer{g: g, wake: wake.New(), turn: make(chan struct{}, 1)}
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
	commits, err := c.send(ctx)
	for errors.Is(err, broker.ErrTooLarge) && c.g.ledgerBytes.Load()/2 >= ledger.MinBytes {
		c.g.ledgerBytes.Store(c.g.ledgerBytes.Load() / 2)
		c.g.report.emit(&Event{Kind: CommitFailed, Err: fmt.Errorf("lowering LedgerBytes to %d: %w", c.g.ledgerBytes.Load(), err)})
		commits, err = c.send(ctx)
	}
	if err != nil {
		c.g.report.emit(&Event{Kind: CommitFailed, Err: err})
		return err
	}
	for _, commit := range commits {
		c.g.report.emit(c.g.partitions[commit.Claim].event(Committed, commit.Offset))
	}
	return nil
}

func (c *committer) send(ctx context.Context) ([]broker.Commit, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("the commit before got no answer: %w", ctx.Err())
	}
	var commits []broker.Commit
	start := time.Now()
	doubted := start.Before(c.doubtUntil)
	c.g.each(func(p *partition) {
		if p.position == broker.NoOffset {
			return
		}
		if now := p.progress(); now != c.stored[p.index] || doubted {
			commits = append(commits, now)
		} else {
			p.stored(now)
		}
	})
	if len(commits) == 0 {
		return nil, nil
	}
	err := c.g.session.Commit(ctx, commits)
	if err != nil || time.Since(start) > slowCommit {
		c.doubtUntil = time.Now().Add(doubtFor)
	}
	if err != nil {
		return nil, err
	}
	for _, commit := range commits {
		c.stored[commit.Claim] = commit
		p := c.g.partitions[commit.Claim]
		p.mu.Lock()
		p.stored(commit)
		p.unlock()
	}
	return commits, nil
}

// stored takes note that the broker has this commit.
func (p *partition) stored(commit broker.Commit) {
	p.committed, p.unguarded = commit.Offset, false
	if p.room != nil {
		p.room.Acknowledged(commit.Offset)
		p.roomChanged()
	}
	p.schedule()
}

// firstUnsettled returns the offset to commit.
func (p *partition) firstUnsettled() int64 {
	if first := p.entries.First(); first != nil {
		return first.Value.msg.Offset
	}
	return p.position
}

// progress returns what to commit for p.
func (p *partition) progress() broker.Commit {
	offset := p.firstUnsettled()
	if p.g.acker != nil {
		return broker.Commit{Claim: p.index, Offset: offset}
	}
	maps.DeleteFunc(p.refused, func(at int64, _ bool) bool { return at < offset })
	progress := ledger.Progress{Offset: offset, Position: p.position, Unfinished: p.unfinished, Inherited: p.inherited, Refused: p.refused, Guard: p.guard}
	limit := int(p.g.ledgerBytes.Load())
	p.ledgerFull = p.searching() && ledger.Overflows(progress, limit)
	return broker.Commit{Claim: p.index, Offset: offset, Metadata: ledger.Encode(progress, limit)}
}

// unfinished yields the entries for the ledger. A message whose copy is not yet
// confirmed holds its lane there: if it runs again, so do those that overtook it.
// A retry copy in a source that is ordered by partition holds only itself.
func (p *partition) unfinished(yield func(ledger.Unfinished) bool) {
	for e := range p.entries.All() {
		u := ledger.Unfinished{Offset: e.Value.msg.Offset, Key: e.Lane.Key}
		switch d := &e.Value; {
		case d.state != running && d.trouble != nil && d.trouble.outlastsRenewals():
		case e.Lane.Kind == lanes.Keyed && p.order == ByKey:
			u.Holds = ledger.HoldsKey
		case e.Lane.Kind == lanes.Whole && (e.Left() || e.Value.overtaken):
			u.Holds = ledger.HoldsPartition
		}
		if !yield(u) {
			return
		}
	}
}
