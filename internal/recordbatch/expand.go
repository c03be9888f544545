package recordbatch

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/snappy"
	"github.com/segmentio/kafka-go/compress"
)

var scratch = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// expand decompresses records, and gives up as soon as they pass limit bytes.
func expand(c compress.Compression, data []byte, limit int) ([]byte, error) {
	codec := c.Codec()
	if codec == nil {
		return nil, fmt.Errorf("it has the unknown compression codec %d", c)
	}
	tooLarge := func() error {
		return fmt.Errorf("it expands past %d bytes; raise MaxBatchBytes if that is meant", limit)
	}
	if c == compress.Snappy {
		// Its reader allocates whatever length a block claims.
		if size, ok := snappySize(data); !ok {
			return nil, errMalformed
		} else if size > limit {
			return nil, tooLarge()
		}
	}

	buf := scratch.Get().(*bytes.Buffer)
	defer scratch.Put(buf)
	buf.Reset()
	r := codec.NewReader(bytes.NewReader(data))
	defer r.Close()
	if _, err := buf.ReadFrom(io.LimitReader(r, int64(limit)+1)); err != nil {
		return nil, fmt.Errorf("it is not valid %v: %w", c, err)
	}
	if buf.Len() > limit {
		return nil, tooLarge()
	}
	return bytes.Clone(buf.Bytes()), nil
}

// snappySize returns the expanded size that data claims, whether it is one
// block or the Java client's framing of several.
func snappySize(data []byte) (size int, ok bool) {
	const framingHeader = 16
	if len(data) < framingHeader || !bytes.HasPrefix(data, []byte("\x82SNAPPY\x00")) {
		size, err := snappy.DecodedLen(data)
		return size, err == nil
	}
	for data = data[framingHeader:]; len(data) > 0; {
		if len(data) < 4 || int(be.Uint32(data)) > len(data)-4 {
			return 0, false
		}
		end := 4 + int(be.Uint32(data))
		n, err := snappy.DecodedLen(data[4:end])
		if err != nil {
			return 0, false
		}
		size, data = size+n, data[end:]
	}
	return size, true
}
