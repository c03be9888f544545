package ledger

import "slices"

const (
	// maxSuspects bounds the metadata. The oldest suspect makes way.
	maxSuspects = 8
	maxCrashes  = 100
)

// Guard is what the crash guard knows of a partition. The zero value is a
// partition whose last owner ended cleanly.
type Guard struct {
	Open     bool // its owner has not yet ended cleanly
	Crashes  int  // unclean ends in a row
	Suspects []Suspect
}

// Suspect is a message that is running, or was at a crash.
type Suspect struct {
	Offset int64

	// Strikes is how many crashes it was running at. It is raised before the
	// call and cleared after it, so only a crash leaves it standing.
	Strikes int
}

func (g *Guard) isZero() bool { return !g.Open && g.Crashes == 0 && len(g.Suspects) == 0 }

// Begin starts a new owner's time, and counts the last one's end if unclean.
func (g *Guard) Begin() {
	if g.Open {
		g.Crashes = min(g.Crashes+1, maxCrashes)
	}
	g.Open = true
}

// Strikes returns how many crashes the message at offset was running at.
func (g *Guard) Strikes(offset int64) int {
	for _, s := range g.Suspects {
		if s.Offset == offset {
			return s.Strikes
		}
	}
	return 0
}

// SetStrikes sets them. Zero clears the message.
func (g *Guard) SetStrikes(offset int64, n int) {
	g.Suspects = slices.DeleteFunc(g.Suspects, func(s Suspect) bool { return s.Offset == offset })
	if n > 0 {
		g.Suspects = append(g.Suspects[max(0, len(g.Suspects)-maxSuspects+1):], Suspect{offset, n})
	}
}
