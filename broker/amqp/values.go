package amqp

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// textOf returns a table's value as a header's. Only a void one gives nil.
func textOf(value any) []byte {
	switch v := value.(type) {
	case nil:
		return nil
	case string:
		return []byte(v)
	case []byte:
		return append([]byte{}, v...)
	case amqp091.Table, []any:
		text, _ := json.Marshal(plain(v)) // plain leaves nothing that can fail
		return text
	}
	return fmt.Append(nil, plain(value))
}

// plain returns value in the types that JSON has.
func plain(value any) any {
	switch v := value.(type) {
	case amqp091.Table:
		return mapTable(v, plain)
	case []any:
		return mapArray(v, plain)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp091.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return json.Number(new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale)))
	case float32:
		if text, ok := plain(float64(v)).(string); ok {
			return text
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	}
	return value
}

func mapTable(t amqp091.Table, f func(any) any) amqp091.Table {
	mapped := make(amqp091.Table, len(t))
	for key, value := range t {
		mapped[key] = f(value)
	}
	return mapped
}

func mapArray(a []any, f func(any) any) []any {
	mapped := make([]any, len(a))
	for i, value := range a {
		mapped[i] = f(value)
	}
	return mapped
}

// fragile reports whether a stream may drop a value or change its type.
func fragile(value any) bool {
	switch v := value.(type) {
	case amqp091.Table, []any, []byte, amqp091.Decimal:
		return true
	case time.Time: // it counts milliseconds, which overflow for a sender's nanoseconds
		return v.Unix() < 0 || v.Unix() > math.MaxInt64/1000
	}
	return false
}

func hasDecimal(value any) bool {
	switch v := value.(type) {
	case amqp091.Table:
		return slices.ContainsFunc(slices.Collect(maps.Values(v)), hasDecimal)
	case []any:
		return slices.ContainsFunc(v, hasDecimal)
	}
	_, is := value.(amqp091.Decimal)
	return is
}

// pack returns value in the types that a stream keeps inside an "x-" header. Each
// array in the result starts with what it stands for.
func pack(value any) any {
	switch v := value.(type) {
	case amqp091.Table:
		return mapTable(v, pack)
	case []any:
		return slices.Insert(mapArray(v, pack), 0, any("array"))
	case []byte:
		return []any{"bytes", string(v)}
	case amqp091.Decimal:
		return []any{"decimal", v.Scale, v.Value}
	case time.Time:
		if fragile(v) {
			return []any{"time", v.Unix()}
		}
	}
	return value
}

// unpack undoes pack, and leaves alone what that cannot have written.
func unpack(value any) any {
	if t, ok := value.(amqp091.Table); ok {
		return mapTable(t, unpack)
	}
	a, _ := value.([]any)
	switch {
	case len(a) > 0 && a[0] == "array":
		return mapArray(a[1:], unpack)
	case len(a) == 2 && a[0] == "bytes":
		return textOf(a[1])
	case len(a) == 2 && a[0] == "time":
		if seconds, ok := a[1].(int64); ok {
			return time.Unix(seconds, 0)
		}
	case len(a) == 3 && a[0] == "decimal":
		scale, isByte := a[1].(uint8)
		if digits, ok := a[2].(int32); ok && isByte {
			return amqp091.Decimal{Scale: scale, Value: digits}
		}
	}
	return value
}

// The client hangs up on a delivery that is nested deeper, or has a longer table or
// array.
const (
	maxDepth    = 32
	maxElements = 8192

	unreadable = 1 << 40
)

// sizeOf returns at least the bytes that value takes on the wire, or unreadable.
func sizeOf(value any, depth int) int64 {
	size := int64(9)
	var elements int
	switch v := value.(type) {
	case string:
		return 5 + int64(len(v))
	case []byte:
		return 5 + int64(len(v))
	case []any:
		elements = len(v)
		for _, element := range v {
			size += sizeOf(element, depth+1)
		}
	case amqp091.Table:
		elements = len(v) + brokerHeaders
		for key, element := range v {
			size += 1 + int64(len(key)) + sizeOf(element, depth+1)
		}
	default:
		return size
	}
	if depth > maxDepth || elements > maxElements {
		return unreadable
	}
	return min(size, unreadable)
}

// The broker may add so many headers, of so many bytes, to a message.
const (
	brokerHeaders     = 16
	brokerHeaderBytes = 2 << 10
)
