package broker

// Header is one header of a message. A nil Value differs from an empty one.
type Header struct {
	Key   string
	Value []byte
}

// Headers are a message's headers in order. A key may occur more than once.
type Headers []Header

// Lookup returns the value of the last header with this key.
func (hs Headers) Lookup(key string) (value []byte, ok bool) {
	for i := len(hs) - 1; i >= 0; i-- {
		if hs[i].Key == key {
			return hs[i].Value, true
		}
	}
	return nil, false
}

// Get returns the value of the last header with this key as text, or "".
func (hs Headers) Get(key string) string {
	value, _ := hs.Lookup(key)
	return string(value)
}

// With returns a copy of hs in which key occurs once, last, with this value.
func (hs Headers) With(key string, value []byte) Headers {
	return append(hs.Without(key), Header{key, value})
}

// Without returns a copy of hs with no header of this key.
func (hs Headers) Without(key string) Headers {
	kept := make(Headers, 0, len(hs)+1)
	for _, h := range hs {
		if h.Key != key {
			kept = append(kept, h)
		}
	}
	return kept
}

// The headers of a moved copy. All are text; docs/headers.md gives the format.
const (
	HeaderMessageID        = "x-message-id"
	HeaderFailedAttempts   = "x-failed-attempts"
	HeaderFailureReason    = "x-failure-reason"
	HeaderFailureType      = "x-failure-type"
	HeaderFailureStack     = "x-failure-stack"
	HeaderFailurePolicy    = "x-failure-policy"
	HeaderFailureTopic     = "x-failure-topic"
	HeaderFailureGroup     = "x-failure-group"
	HeaderFailureSystem    = "x-failure-system"
	HeaderFirstFailureTime = "x-first-failure-time"
	HeaderFailureTime      = "x-failure-time"
	HeaderSourceTopic      = "x-source-topic"
	HeaderSourcePartition  = "x-source-partition"
	HeaderSourceOffset     = "x-source-offset"
	HeaderSourceTimestamp  = "x-source-timestamp"
	HeaderSourceGroup      = "x-source-consumer-group-id"
	HeaderMovedTo          = "x-moved-to"
	HeaderMovedChecksum    = "x-moved-checksum"
	HeaderPolicyAttempts   = "x-policy-attempts"
	HeaderRetryAt          = "x-retry-at"
	HeaderRetryGroup       = "x-retry-group"
	HeaderRetryRoute       = "x-retry-route"
	HeaderRetrySequence    = "x-retry-sequence"
	HeaderRedriveCount     = "x-redrive-count"
	HeaderRedrivenFrom     = "x-redriven-from"
	HeaderTransformed      = "x-transformed"
	HeaderTakenOverFrom    = "x-taken-over-from"

	// HeaderMovedShort takes the place of the others in a copy that has no room
	// for them.
	HeaderMovedShort = "x-moved"
)

// HeaderKey carries a message's key on a broker whose protocol has none.
const HeaderKey = "x-message-key"
