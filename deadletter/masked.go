package deadletter

import (
	"slices"

	"github.com/mulligan/mulligan/internal/secret"
)

// Masked returns l as it may be shown or logged, with *** for the credentials in
// URLs and for the values of well-known secret headers, such as Authorization. It
// returns l itself if that has none, and else a copy that shares its other memory
// and has the same Cause.
func (l *Letter) Masked() *Letter {
	shown, changed := *l, false
	for _, field := range [...]*string{&shown.Error, &shown.ErrorType, &shown.Stack, &shown.Policy, &shown.MessageID} {
		if masked := secret.MaskURLs(*field); masked != *field {
			*field, changed = masked, true
		}
	}
	for _, field := range [...]*[]byte{&shown.Message.Key, &shown.Message.Value} {
		if masked := secret.MaskURLs(text(*field)); masked != text(*field) {
			*field, changed = []byte(masked), true
		}
	}
	ownHeaders := false
	for i, h := range l.Message.Headers {
		masked := secret.Mask
		if len(h.Value) == 0 || !secret.IsHeader(h.Key) {
			masked = secret.MaskURLs(text(h.Value))
		}
		if masked == text(h.Value) {
			continue
		}
		if !ownHeaders {
			shown.Message.Headers, ownHeaders = slices.Clone(l.Message.Headers), true
		}
		shown.Message.Headers[i].Value = []byte(masked)
	}
	if !changed && !ownHeaders {
		return l
	}
	return new(shown)
}
