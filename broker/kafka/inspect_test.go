package kafka_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestADeniedInspectionIsUnsupported(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.FindCoordinator, kmsg.DescribeGroups, kmsg.OffsetFetch} {
		cluster, b := startLog(t)
		cluster.Fault(fault(key, kerr.GroupAuthorizationFailed, 1))
		_, err := b.DescribeGroup(t.Context(), "g")
		assert.ErrorIs(t, err, errors.ErrUnsupported, key.Name())
	}
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.DescribeConfigs} {
		cluster, b := startLog(t)
		cluster.Fault(fault(key, kerr.TopicAuthorizationFailed, 1))
		_, err := b.IsCompacted(t.Context(), "T")
		assert.ErrorIs(t, err, errors.ErrUnsupported, key.Name())
	}
}
