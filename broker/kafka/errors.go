package kafka

import (
	"errors"
	"fmt"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/mulligan/mulligan/broker"
)

// codeError returns the error that a response's code stands for, or nil.
func codeError(code int16, message string) error {
	switch {
	case code == 0:
		return nil
	case message == "":
		return kafkago.Error(code)
	}
	return fmt.Errorf("%w: %q", kafkago.Error(code), message)
}

// hasCode reports whether err carries one of Kafka's error codes.
func hasCode(err error, codes ...kafkago.Error) bool {
	got, ok := errors.AsType[kafkago.Error](err)
	for _, code := range codes {
		if ok && got == code {
			return true
		}
	}
	return false
}

// denied reports whether this client lacks a permission.
func denied(err error) bool {
	return hasCode(err, kafkago.TopicAuthorizationFailed, kafkago.GroupAuthorizationFailed, kafkago.ClusterAuthorizationFailed)
}

// markUnsupported makes err match [errors.ErrUnsupported] if it says that the
// cluster will not answer this client's request.
func markUnsupported(err error) error {
	if denied(err) || errors.Is(err, errNoVersion) {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return err
}

// finalError is a failure that trying again cannot cure.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

func final(format string, args ...any) error { return finalError{fmt.Errorf(format, args...)} }

// handshakeError is a broker's or a client's refusal of TLS or SASL. At start
// it is a mistake in the configuration. Later it is waited out, because
// certificates and tokens get renewed.
type handshakeError struct{ error }

func (e handshakeError) Unwrap() error { return e.error }

// passing reports whether a running consumer should try again after err.
func passing(err error) bool {
	if _, ok := errors.AsType[finalError](err); ok || errors.Is(err, broker.ErrClosed) {
		return false
	}
	if _, ok := errors.AsType[handshakeError](err); ok {
		return true
	}
	code, ok := errors.AsType[kafkago.Error](err)
	return !ok || code.Temporary() || hasCode(err, kafkago.Unknown, kafkago.BrokerNotAvailable, kafkago.ReplicaNotAvailable)
}

func passingAtStart(err error) bool {
	_, refused := errors.AsType[handshakeError](err)
	return !refused && passing(err)
}
