package recordbatch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unsafe"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/segmentio/kafka-go/compress"
)

var (
	scratch     = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	errTooLarge = errors.New("too large")
)

// Uncleared returns n bytes of any content, for a caller that overwrites them
// all. Clearing them first would cost a tenth of a consumer's time.
func Uncleared(n int) []byte {
	var b strings.Builder // the standard library's one way to such memory
	b.Grow(n)
	b.WriteByte(0)
	return unsafe.Slice(unsafe.StringData(b.String()), n)
}

// expand decompresses records, and gives up as soon as they pass limit bytes.
func expand(c compress.Compression, data []byte, limit int) (records []byte, err error) {
	switch c {
	case compress.Snappy:
		records, err = expandSnappy(data, limit)
	case compress.Zstd:
		records, err = expandZstd(data, limit)
	case compress.Gzip, compress.Lz4:
		r := c.Codec().NewReader(bytes.NewReader(data))
		defer r.Close()
		records, err = readAll(r, limit)
	default:
		return nil, fmt.Errorf("it has the unknown compression codec %d", c)
	}
	if errors.Is(err, errTooLarge) {
		return nil, fmt.Errorf("it expands past %d bytes; raise MaxBatchBytes if that is meant", limit)
	} else if err != nil {
		return nil, fmt.Errorf("it is not valid %v: %w", c, err)
	}
	return records, nil
}

func readAll(r io.Reader, limit int) ([]byte, error) {
	buf := scratch.Get().(*bytes.Buffer)
	defer scratch.Put(buf)
	buf.Reset()
	if _, err := buf.ReadFrom(io.LimitReader(r, int64(limit)+1)); err != nil {
		return nil, err
	}
	if buf.Len() > limit {
		return nil, errTooLarge
	}
	return bytes.Clone(buf.Bytes()), nil
}

// zstdDecoders has a decoder for each limit. kafka-go's would allocate whatever
// window a frame claims.
var zstdDecoders sync.Map

// maxWindow is the most that zstd's own tools accept unasked.
const maxWindow = 128 << 20

func expandZstd(data []byte, limit int) ([]byte, error) {
	decoder, ok := zstdDecoders.Load(limit)
	if !ok {
		made, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(uint64(max(limit, minZstdLimit))))
		if err != nil {
			return nil, err
		}
		decoder, _ = zstdDecoders.LoadOrStore(limit, made)
	}
	buf := scratch.Get().(*bytes.Buffer)
	defer scratch.Put(buf)
	buf.Reset()
	out, err := decoder.(*zstd.Decoder).DecodeAll(data, buf.AvailableBuffer())
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(out) > limit {
		return nil, errTooLarge
	} else if err != nil {
		return nil, err
	}
	*buf = *bytes.NewBuffer(out) // it may have grown
	return bytes.Clone(out), nil
}

// minZstdLimit is the window that encoders claim by default, which the decoder
// holds against its limit however little the frame has in it.
const minZstdLimit = 8 << 20

// expandSnappy reads one block, or the Java client's framing of several. Their
// sizes are checked first, since kafka-go allocates whatever a block claims.
func expandSnappy(data []byte, limit int) ([]byte, error) {
	const framingHeader = 16
	blocks := [][]byte{data}
	if len(data) >= framingHeader && bytes.HasPrefix(data, []byte("\x82SNAPPY\x00")) {
		for blocks, data = nil, data[framingHeader:]; len(data) > 0; {
			if len(data) < 4 || int(be.Uint32(data)) > len(data)-4 {
				return nil, io.ErrUnexpectedEOF
			}
			end := 4 + int(be.Uint32(data))
			blocks, data = append(blocks, data[4:end]), data[end:]
		}
	}
	size := 0
	for _, block := range blocks {
		n, err := snappy.DecodedLen(block)
		if size += n; err != nil {
			return nil, err
		} else if size > limit {
			return nil, errTooLarge
		}
	}
	records := Uncleared(size)
	for rest := records; len(blocks) > 0; blocks = blocks[1:] {
		filled, err := snappy.Decode(rest, blocks[0])
		if err != nil {
			return nil, err
		}
		rest = rest[len(filled):]
	}
	return records, nil
}
