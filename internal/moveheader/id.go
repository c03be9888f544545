package moveheader

import (
	"fmt"
	"strings"

	"github.com/mulligan/mulligan/broker"
)

// GeneratedID begins the id that a consumer gives a message which has none.
const GeneratedID = "mulligan-"

// DropInheritedID removes a generated id that came with the headers of another message,
// as when a handler copies those of its input. Both would have one identity otherwise.
func DropInheritedID(m *broker.Message, idHeader string) {
	sum, sealed := m.Headers.Lookup(broker.HeaderMovedChecksum)
	if sealed && strings.HasPrefix(m.Headers.Get(idHeader), GeneratedID) && string(sum) != fmt.Sprintf("%016x", m.Checksum()) {
		m.Headers = m.Headers.Without(idHeader)
	}
}
