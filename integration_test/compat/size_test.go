package compat_test

import (
	"crypto/rand"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// sendLarge limits the size of records in the topics, and sends the order "large".
// It leaves room for the short header, x-moved, and not for the move headers.
func (s *service) sendLarge(limited ...string) (identity string) {
	s.t.Helper()
	const limit, room = 8000, 270
	for _, topic := range limited {
		s.configure(topic, "max.message.bytes", strconv.Itoa(limit))
	}
	padding := make([]byte, limit-room)
	_, _ = rand.Read(padding) // it never fails, and no codec makes these bytes smaller
	return s.produce(&kgo.Record{Topic: s.orders, Value: []byte("large"), Headers: []kgo.RecordHeader{{Key: "padding", Value: padding}}})[0]
}

// headerNames returns the names of the headers of a topic's record.
func (s *service) headerNames(topic string, offset int64) (names []string) {
	s.t.Helper()
	s.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(offset)}})
	defer s.client.PurgeTopicsFromConsuming(topic)
	require.Greater(s.t, s.size(s.t, topic), offset)
	fetches := s.client.PollRecords(s.t.Context(), 1)
	require.NoError(s.t, fetches.Err())
	for _, h := range fetches.Records()[0].Headers {
		names = append(names, h.Key)
	}
	return names
}

func TestALetterWithNoRoomForItsHeadersCanBeSentToATopic(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		s.sendLarge(s.dlq)
		s.start(writer, "-reject", ".").finish()
		require.Equal(t, map[version][]string{released: {"padding"}, current: {"padding", "x-moved"}}[writer], s.headerNames(s.dlq, 0))

		letters := s.letters(reader)
		require.Len(t, letters, 1)
		assert.Equal(t, "open", letters[0].State)
		assert.Equal(t, "large", letters[0].Value)
		assert.Equal(t, 1, s.act(reader, "redrive", "--to", s.orders))
		assert.Equal(t, []string{"large"}, handled(s.start(reader).finish()))
	})
}

// redriveShortCopy has the working tree redrive a letter to an origin that has room
// only for the short header.
func (s *service) redriveShortCopy() (identity string) {
	s.t.Helper()
	identity = s.sendLarge(s.orders, s.dlq)
	s.start(current, "-reject", ".").finish()
	require.Equal(s.t, 1, s.act(current, "redrive"))
	require.Contains(s.t, s.headerNames(s.orders, 1), "x-moved")
	return identity
}

func TestTheReleaseHandlesARedrivenCopyWithTheShortHeader(t *testing.T) {
	s := newService(t)
	identity := s.redriveShortCopy()

	calls := s.start(released).finish()

	require.Equal(t, []string{"large"}, handled(calls))
	if calls[0].Identity != identity {
		t.Log("after a rollback, a copy with the short header has a new identity")
	}
}

func TestTheReleaseDeadLettersARedrivenCopyWithTheShortHeader(t *testing.T) {
	s := newService(t)
	s.redriveShortCopy()

	s.start(released, "-reject", ".").finish()

	for _, v := range []version{released, current} {
		assert.Equal(t, []string{"redriven", "open"}, s.states(v), v)
	}
	// The release has written this letter with no origin, as it does each that is so large.
	assert.Equal(t, 1, s.act(current, "redrive", "--to", s.orders))
	assert.Equal(t, []string{"large"}, handled(s.start(current).finish()))
}
