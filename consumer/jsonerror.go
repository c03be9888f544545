package consumer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// jsonError wraps an error of json.Unmarshal, whose own text may quote the value.
// Its text has only offsets and what the Go type declares.
type jsonError struct {
	text  string
	cause error
}

func (e *jsonError) Error() string { return "decode JSON: " + e.text }
func (e *jsonError) Unwrap() error { return e.cause }

// newJSONError describes why data could not be decoded into a t.
func newJSONError(cause error, t reflect.Type, data []byte) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](cause); ok && !json.Valid(data) {
		fault := "invalid character"
		if text := syntax.Error(); strings.HasPrefix(text, "unexpected end") {
			fault = "unexpected end of JSON input"
		} else if strings.HasSuffix(text, "exceeded max depth") {
			fault = "nesting too deep"
		}
		return &jsonError{fmt.Sprintf("%s at byte %d", fault, syntax.Offset), cause}
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](cause); ok {
		at := jsonPlace{declaredFields(t, wrong.Field), wrong.Type, wrong.Offset}
		return &jsonError{fmt.Sprintf("cannot unmarshal %s into %v", jsonKind(wrong.Value), at), cause}
	}
	return &jsonError{fmt.Sprintf("invalid value for %v", locateJSONError(cause, t, data)), cause}
}

// jsonKind takes the kind from a description such as "number -5".
func jsonKind(description string) string {
	switch kind, _, _ := strings.Cut(description, " "); kind {
	case "array", "bool", "null", "number", "object", "string":
		return kind
	}
	return "value"
}

// jsonPlace is a place in a JSON document.
type jsonPlace struct {
	fields []string
	goType reflect.Type
	offset int64
}

func (p jsonPlace) String() string {
	if len(p.fields) == 0 {
		return fmt.Sprintf("type %v at byte %d", p.goType, p.offset)
	}
	return fmt.Sprintf("field %s of type %v at byte %d", strings.Join(p.fields, "."), p.goType, p.offset)
}

// declaredFields keeps the parts of a dotted path that are fields in t. A custom
// unmarshaler, or encoding/json with GOEXPERIMENT=jsonv2, puts map keys there too.
func declaredFields(t reflect.Type, path string) (fields []string) {
	for key := range strings.SplitSeq(path, ".") {
		for seen := 0; hasElem(t) && seen < maxJSONDepth; seen++ { // a type can be its own element
			t = t.Elem()
		}
		if name, fieldType := jsonField(t, key); fieldType != nil {
			fields, t = append(fields, name), fieldType
		}
	}
	return fields
}

func hasElem(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map
}

// jsonField returns the field of t that takes this key, or a nil type.
func jsonField(t reflect.Type, key string) (name string, fieldType reflect.Type) {
	if t.Kind() != reflect.Struct {
		return "", nil
	}
	for _, field := range reflect.VisibleFields(t) {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name = cmp.Or(tag, field.Name); field.IsExported() && strings.EqualFold(name, key) {
			return name, field.Type
		}
	}
	return "", nil
}

// maxJSONDepth bounds the search for a fault, which reads each level once more.
const maxJSONDepth = 8

// locateJSONError finds the innermost value that fails with cause by itself.
// encoding/json does not say where an UnmarshalJSON or UnmarshalText failed.
func locateJSONError(cause error, t reflect.Type, data []byte) jsonPlace {
	at := jsonPlace{goType: t}
	for range maxJSONDepth {
		inner, value := failingMember(cause, at, data)
		if value == nil {
			break
		}
		at, data = inner, value
	}
	return at
}

// failingMember returns the member of the object or array in data that fails with
// cause, or a nil value.
func failingMember(cause error, outer jsonPlace, data []byte) (jsonPlace, json.RawMessage) {
	t := outer.goType
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	opening, _ := decoder.Token()
	for decoder.More() {
		member := jsonPlace{fields: outer.fields}
		if hasElem(t) {
			member.goType = t.Elem()
		}
		if opening == json.Delim('{') {
			key, _ := decoder.Token()
			if name, fieldType := jsonField(t, fmt.Sprint(key)); fieldType != nil {
				member.fields, member.goType = append(member.fields, name), fieldType
			}
		}
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			break
		}
		if member.goType == nil {
			continue
		}
		if err := json.Unmarshal(value, reflect.New(member.goType).Interface()); err != nil && err.Error() == cause.Error() {
			member.offset = outer.offset + decoder.InputOffset() - int64(len(value))
			return member, value
		}
	}
	return outer, nil
}
