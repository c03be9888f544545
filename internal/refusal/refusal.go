// Package refusal tells a refused TLS handshake from a broken link.
package refusal

import (
	"crypto/tls"
	"errors"
	"net"
)

// OfTLS reports whether either end refused the other, as over a certificate.
func OfTLS(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	return untrusted || op != nil && op.Op == "remote error"
}
