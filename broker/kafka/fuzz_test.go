package kafka

import (
	"bytes"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func FuzzFetchResponseAgreesWithFranzGo(f *testing.F) {
	for version := int16(4); version <= 11; version++ {
		f.Add(fetchResponse(version), uint8(version-4))
	}
	f.Fuzz(func(t *testing.T, frame []byte, v uint8) {
		theirs := kmsg.FetchResponse{Version: 4 + int16(v%8)}
		ours, err := readAll(frame, theirs.Version)
		if len(frame) < 8 || theirs.ReadFrom(frame[8:]) != nil || theirs.ErrorCode != 0 {
			return
		}
		require.NoError(t, err)
		for _, topic := range theirs.Topics {
			for _, want := range topic.Partitions {
				require.NotEmpty(t, ours)
				got := ours[0]
				ours = ours[1:]
				require.Equal(t, []any{topic.Topic, int(want.Partition), codeError(want.ErrorCode, "")}, []any{got.Topic, got.Partition, got.err})
				require.True(t, bytes.Equal(want.RecordBatches, got.Records))
				require.Len(t, got.Aborted, len(want.AbortedTransactions))
				for i, a := range want.AbortedTransactions {
					require.Equal(t, [2]int64{a.ProducerID, a.FirstOffset}, [2]int64{got.Aborted[i].ProducerID, got.Aborted[i].FirstOffset})
				}
			}
		}
		require.Empty(t, ours)
	})
}

// claimsBillions is a version, and a count of 2^31-1 topics.
var claimsBillions = []byte{0, 0, 0x7f, 0xff, 0xff, 0xff}

func FuzzSubscriptionAgreesWithFranzGo(f *testing.F) {
	f.Add((&kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{"a", "b"}, UserData: []byte{1}}).AppendTo(nil))
	f.Add(claimsBillions)
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, err := subscribedTopics(data)
		require.LessOrEqual(t, len(ours), len(data))
		if theirs := new(kmsg.ConsumerMemberMetadata); theirs.ReadFrom(data) == nil {
			require.NoError(t, err)
			require.Equal(t, append([]string{}, theirs.Topics...), append([]string{}, ours...))
		}
	})
}

func FuzzAssignmentAgreesWithFranzGo(f *testing.F) {
	f.Add((&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "a", Partitions: []int32{0, 7}}}}).AppendTo(nil))
	f.Add(claimsBillions)
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, err := assignedPartitions(data)
		require.LessOrEqual(t, len(ours), len(data))
		if theirs := new(kmsg.ConsumerMemberAssignment); theirs.ReadFrom(data) == nil {
			require.NoError(t, err)
			require.Len(t, ours, len(theirs.Topics))
			for i, want := range theirs.Topics {
				require.Equal(t, want.Topic, ours[i].Topic)
				require.Equal(t, append([]int32{}, want.Partitions...), append([]int32{}, ours[i].Partitions...))
			}
		}
	})
}

// Nothing here is dialled.
func FuzzAddressesAreHostAndPortAndReadBackTheSame(f *testing.F) {
	f.Add(" a:1, b,[::1]\r\n[::1]:3")
	f.Fuzz(func(t *testing.T, list string) {
		all, err := addresses([]string{list})
		if err != nil {
			return
		}
		for _, addr := range all {
			_, _, err := net.SplitHostPort(addr)
			require.NoError(t, err)
		}
		again, err := addresses([]string{strings.Join(all, ",")})
		require.NoError(t, err)
		require.Equal(t, all, again)
	})
}
