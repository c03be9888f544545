package integration_test

import (
	"errors"
	"fmt"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kadm"
)

func (s *scene) commits() (kadm.OffsetResponses, error) {
	commits, err := s.admin.FetchOffsets(s.ctx(), s.group)
	return commits, errors.Join(err, commits.Error())
}

// committed returns the group's offset in partition 0, or 0 if it has none.
func (s *scene) committed(topic string) (offset int64) {
	s.t.Helper()
	await(s.t, func() error {
		commits, err := s.commits()
		commit, _ := commits.Lookup(topic, 0)
		offset = max(commit.At, 0)
		return err
	})
	return offset
}

func (s *scene) assertCommit(topic string, want int64) {
	s.t.Helper()
	assert.Equal(s.t, want, s.committed(topic), "the commit in %s", topic)
}

func (s *scene) awaitCommit(topic string, want int64) {
	s.t.Helper()
	await(s.t, func() error {
		got := s.committed(topic)
		return unless(got == want, "the commit in %s is %d, want %d", topic, got, want)
	})
}

// commit sets the offset in partition 0 of a group that has no members.
func (s *scene) commit(topic string, offset int64) {
	s.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	await(s.t, func() error { return s.admin.CommitAllOffsets(s.ctx(), s.group, offsets) })
}

// awaitNoLag waits until the group has committed the end of each topic in turn,
// so name a topic before those that its messages move to.
func (s *scene) awaitNoLag(topics ...string) {
	s.t.Helper()
	for _, topic := range topics {
		await(s.t, func() error {
			// Read before the ends, which a move into the same topic extends.
			commits, err := s.commits()
			if err != nil {
				return err
			}
			for partition, end := range s.ends(topic) {
				if commit, _ := commits.Lookup(topic, partition); max(commit.At, 0) != end {
					return fmt.Errorf("%s/%d ends at %d, and the commit is %d", topic, partition, end, commit.At)
				}
			}
			return nil
		})
	}
}

// awaitMembers waits until the group has finished a rebalance with n members.
func (s *scene) awaitMembers(n int) {
	s.t.Helper()
	await(s.t, func() error {
		groups, err := s.admin.DescribeGroups(s.ctx(), s.group)
		g := groups[s.group]
		return errors.Join(err, unless(len(g.Members) == n && (g.State == "Stable" || n == 0),
			"the group is %s with %d members, want %d", g.State, len(g.Members), n))
	})
}

// awaitRebalance waits until the group waits for its members to rejoin.
func (s *scene) awaitRebalance() {
	s.t.Helper()
	await(s.t, func() error {
		groups, err := s.admin.DescribeGroups(s.ctx(), s.group)
		state := groups[s.group].State
		return errors.Join(err, unless(state == "PreparingRebalance", "the group is %s", state))
	})
}

// gate holds handlers until the test opens it, or ends.
type gate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func (s *scene) gate() *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.reached) })
	g.open = sync.OnceFunc(func() { close(g.opened) })
	go func() {
		<-s.t.Context().Done()
		g.open()
	}()
	return g
}

// pass is for the handler: it waits until the gate is open.
func (g *gate) pass() {
	g.reach()
	<-g.opened
}
