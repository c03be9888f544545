// Package refusal tells a refusal, which trying again does not cure, from other failures.
package refusal

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/mulligan/mulligan/broker"
)

// OfTLS reports whether either end refused the other, as over a certificate.
func OfTLS(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	return untrusted || op != nil && op.Op == "remote error"
}

// OfMessage tells a refusal of one message from one that would meet every message,
// such as a denied permission.
func OfMessage(err error) bool {
	return errors.Is(err, broker.ErrTooLarge) || errors.Is(err, broker.ErrInvalidMessage)
}
