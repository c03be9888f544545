module github.com/mulligan/mulligan/bench

go 1.26.0

require (
	github.com/mulligan/mulligan v0.0.0
	github.com/twmb/franz-go v1.22.5
	github.com/twmb/franz-go/pkg/kadm v1.20.1
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/klauspost/compress v1.21.0 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
	github.com/segmentio/kafka-go v0.4.51 // indirect
	github.com/twmb/franz-go/pkg/kmsg v1.15.3 // indirect
	golang.org/x/time v0.16.0 // indirect
)

replace github.com/mulligan/mulligan => ..
