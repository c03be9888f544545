package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/internal/secret"
)

// masking hides the secrets in what a command prints, unless --show-secrets is given.
type masking struct {
	off  bool
	used bool // a secret was masked
}

func (m *masking) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&m.off, "show-secrets", false, "do not mask credentials in URLs, or headers such as Authorization")
}

func (m *masking) letter(l *deadletter.Letter) *deadletter.Letter {
	if m.off || l == nil {
		return l
	}
	shown := l.Masked()
	m.used = m.used || shown != l
	return shown
}

func (m *masking) cause(c deadletter.Cause) deadletter.Cause {
	if m.off {
		return c
	}
	shown, changed := c.Masked()
	m.used = m.used || changed
	return shown
}

func (m *masking) history(history []deadletter.Stay) []deadletter.Stay {
	if m.off {
		return history
	}
	shown := slices.Clone(history)
	for i := range shown {
		stay := &shown[i]
		stay.Letter, stay.Entries = m.letter(stay.Letter), slices.Clone(stay.Entries)
		for n, entry := range stay.Entries {
			stay.Entries[n].Note = secret.MaskURLs(entry.Note)
		}
	}
	return shown
}

// remark keeps anyone from taking masked output for an exact copy.
func (m *masking) remark(s *screen) {
	if m.used {
		s.remark("Secrets are masked as %s; --show-secrets shows them.", secret.Mask)
	}
}
