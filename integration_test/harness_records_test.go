package integration_test

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// numbered returns records with the values m<from> up to m<to-1>, dealt in turn
// to this many partitions.
func numbered(from, to, partitions int) []*kgo.Record {
	var records []*kgo.Record
	for i := from; i < to; i++ {
		records = append(records, &kgo.Record{Partition: int32(i % partitions), Value: fmt.Appendf(nil, "m%d", i)})
	}
	return records
}

// noise returns bytes that no codec makes smaller.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

// produce writes records, each to its Partition.
func (s *scene) produce(topic string, records ...*kgo.Record) {
	s.t.Helper()
	s.produceWith(s.client, topic, records...)
}

func (s *scene) produceWith(client *kgo.Client, topic string, records ...*kgo.Record) {
	s.t.Helper()
	for _, r := range records {
		r.Topic = topic
	}
	require.NoError(s.t, client.ProduceSync(s.ctx(), records...).FirstErr())
}

// send writes values to partition 0.
func (s *scene) send(topic string, values ...string) {
	s.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, kgo.StringRecord(value))
	}
	s.produce(topic, records...)
}

// ends returns each partition's end offset.
func (s *scene) ends(topic string) map[int32]int64 {
	s.t.Helper()
	ends := map[int32]int64{}
	await(s.t, func() error {
		listed, err := s.admin.ListEndOffsets(s.ctx(), topic)
		for partition, end := range listed[topic] {
			ends[partition] = end.Offset
		}
		return errors.Join(err, listed.Error())
	})
	return ends
}

// read returns what a read-committed consumer sees of a topic up to its present
// end, by partition and offset. It waits for open transactions.
func (s *scene) read(topic string) []*kgo.Record {
	s.t.Helper()
	unread := s.ends(topic)
	for partition, end := range unread {
		if end == 0 {
			delete(unread, partition)
		}
	}
	client := s.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	var records []*kgo.Record
	for ctx := s.ctx(); len(unread) > 0; {
		fetches := client.PollFetches(ctx)
		require.NoError(s.t, fetches.Err(), "reading %s up to %v", topic, unread)
		for _, r := range fetches.Records() {
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	return records
}

// only returns a topic's one record.
func (s *scene) only(topic string) *kgo.Record {
	s.t.Helper()
	records := s.read(topic)
	require.Len(s.t, records, 1, "the records in %s", topic)
	return records[0]
}

func values(records []*kgo.Record) []string {
	var all []string
	for _, r := range records {
		all = append(all, string(r.Value))
	}
	return all
}

// header returns a header's value, or "" if the record has none.
func header(r *kgo.Record, key string) string {
	for _, h := range r.Headers {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

// missing returns the wanted values that are in none of the lists.
func missing(want []string, lists ...[]string) []string {
	seen := map[string]bool{}
	for _, value := range slices.Concat(lists...) {
		seen[value] = true
	}
	return slices.DeleteFunc(slices.Clone(want), func(value string) bool { return seen[value] })
}
