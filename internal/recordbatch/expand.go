package recordbatch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/segmentio/kafka-go/compress"
)

// usualBytes is more than nearly every batch expands to.
const usualBytes = 2 << 20

// The memory for expanding does not grow with the number of leaders or consumers:
// a process expands one usual batch for each core, and one larger batch.
var (
	usualTurns = make(chan struct{}, runtime.GOMAXPROCS(0))
	largeTurn  = make(chan struct{}, 1)

	scratch     = sync.Pool{New: func() any { return (*[usualBytes]byte)(Uncleared(usualBytes)) }}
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

// expand decompresses records, and gives up as soon as they pass the limit.
func expand(c compress.Compression, data []byte, limits Limits) (records []byte, err error) {
	if c > compress.Zstd {
		return nil, fmt.Errorf("it has the unknown compression codec %d", c)
	}
	for room := usualBytes; ; room *= 4 {
		records, err = expandInTurn(c, data, min(room, limits.Batch), limits.Cancel)
		if !errors.Is(err, errTooLarge) || room >= limits.Batch {
			break
		}
	}
	if err != nil && !errors.Is(err, errTooLarge) && !errors.Is(err, errCancelled) {
		err = fmt.Errorf("it is not valid %v: %w", c, err)
	}
	return records, err
}

var errCancelled = errors.New("its reader has gone")

func expandInTurn(c compress.Compression, data []byte, room int, cancel <-chan struct{}) ([]byte, error) {
	turns := usualTurns
	if room > usualBytes {
		turns = largeTurn
	}
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-cancel:
		return nil, errCancelled
	}
	if c == compress.Snappy {
		return expandSnappy(data, room)
	}
	var buf []byte
	if room <= usualBytes {
		usual := scratch.Get().(*[usualBytes]byte)
		defer scratch.Put(usual)
		buf = usual[:room:room]
	} else {
		buf = Uncleared(room)
	}
	records, err := fill(buf, c, data)
	if err != nil || room > usualBytes && len(records) > room/4*3 {
		return records, err
	}
	return bytes.Clone(records), nil
}

// zstdDecoder writes straight into the caller's buffer, so neither the window nor
// the size that a frame claims costs memory. kafka-go's allocates the window.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	const largestWindow = 1 << 31 // that zstd's own encoder makes
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxWindow(largestWindow), zstd.WithDecodeAllCapLimit(true))
})

// fill expands data into the start of buf.
func fill(buf []byte, c compress.Compression, data []byte) ([]byte, error) {
	if c == compress.Zstd {
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		records, err := decoder.DecodeAll(data, buf[:0])
		if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(records) > len(buf) {
			return nil, errTooLarge
		}
		return records, err
	}
	r := c.Codec().NewReader(bytes.NewReader(data))
	defer r.Close()
	// Not io.ReadFull, which reports a short stream and a damaged one alike.
	for n := 0; n <= len(buf); {
		into := buf[n:]
		if n == len(buf) {
			into = make([]byte, 1)
		}
		read, err := r.Read(into)
		if n += read; err == io.EOF && n <= len(buf) { // a wrapped EOF is a stream cut short
			return buf[:n], nil
		} else if err != nil && n <= len(buf) {
			return nil, err
		}
	}
	return nil, errTooLarge
}

// expandSnappy checks the sizes first, since kafka-go allocates whatever a block
// claims.
func expandSnappy(data []byte, limit int) ([]byte, error) {
	size := 0
	if err := eachSnappyBlock(data, func(block []byte) error {
		n, err := snappy.DecodedLen(block)
		if err == nil && n > limit-size {
			return errTooLarge
		}
		size += n
		return err
	}); err != nil {
		return nil, err
	}
	records := Uncleared(size)
	rest := records
	return records, eachSnappyBlock(data, func(block []byte) error {
		filled, err := snappy.Decode(rest, block)
		rest = rest[len(filled):]
		return err
	})
}

// eachSnappyBlock reads one block, or the Java client's framing of several.
func eachSnappyBlock(data []byte, each func([]byte) error) error {
	const framingHeader = 16
	if len(data) < framingHeader || !bytes.HasPrefix(data, []byte("\x82SNAPPY\x00")) {
		return each(data)
	}
	for data = data[framingHeader:]; len(data) > 0; {
		if len(data) < 4 || int64(be.Uint32(data)) > int64(len(data)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(data))
		if err := each(data[4:end]); err != nil {
			return err
		}
		data = data[end:]
	}
	return nil
}
