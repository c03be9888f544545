package main

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/bench/trial"
)

// shape describes an input topic. Each record follows from its position, so a
// check needs no copy of the input.
type shape struct {
	partitions int
	keys       int
	valueBytes int
	messages   int64
	codec      string
	singles    bool // a batch for each record
	badKeys    bool // lots follow keys, not offsets
}

// idHeader is a record's one header: its position, in hexadecimal.
const idHeader = "trace-id"

var codecs = map[string]kgo.CompressionCodec{
	"": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// prose pads values. It is words drawn from 500, so it compresses as text does.
func prose() []byte {
	random := rand.New(rand.NewPCG(1, 1))
	words := make([]string, 500)
	for i := range words {
		words[i] = strconv.FormatUint(random.Uint64N(1<<40), 36) + " "
	}
	var text []byte
	for len(text) < 8<<20 {
		text = append(text, words[random.IntN(len(words))]...)
	}
	return text
}

// key takes each of the partition's keys in turn.
func (s shape) key(partition int, offset int64) int {
	own := (s.keys - partition + s.partitions - 1) / s.partitions
	return partition + s.partitions*int(offset%int64(own))
}

func (s shape) lot(partition int, offset int64) int {
	if s.badKeys {
		return s.key(partition, offset) / s.partitions % 100
	}
	return int((offset + 37*int64(partition)) % 100)
}

func (s shape) record(text []byte, partition int, offset int64) *kgo.Record {
	position := uint64(partition)<<48 | uint64(offset)
	size := s.valueBytes - trial.Framing
	at := (position * 0x9e3779b97f4a7c15 >> 20) % uint64(len(text)-size)

	var id [8]byte
	binary.BigEndian.PutUint64(id[:], position)
	b := hex.AppendEncode(make([]byte, 0, 32+s.valueBytes), id[:])
	b = strconv.AppendInt(append(b, "key-"...), int64(s.key(partition, offset)), 10)
	keyEnd := len(b)
	b = trial.AppendValue(b, s.lot(partition, offset), text[at:][:size])
	return &kgo.Record{
		Partition: int32(partition), Key: b[16:keyEnd], Value: b[keyEnd:],
		Headers: []kgo.RecordHeader{{Key: idHeader, Value: b[:16]}},
	}
}

// positionOf reads idHeader. It returns -1 if there is none.
func positionOf(r *kgo.Record) (partition int, offset int64) {
	for _, h := range r.Headers {
		if h.Key != idHeader {
			continue
		}
		if n, err := strconv.ParseUint(string(h.Value), 16, 64); err == nil {
			return int(n >> 48), int64(n & (1<<48 - 1))
		}
	}
	return -1, -1
}

// expect counts the good and bad messages that spec reads.
func (s shape) expect(spec *trial.Spec) {
	spec.Good = make([]int64, s.partitions)
	for p := range s.partitions {
		for offset := spec.From; offset < spec.To; offset++ {
			if s.lot(p, offset) < spec.FailPercent {
				spec.Bad++
			} else {
				spec.Good[p]++
			}
		}
	}
}
