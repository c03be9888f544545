package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

const (
	maxHeaders = 200
	maxEntries = 100 // of one stay
	letterWait = 10 * time.Second
)

// letterPage is one letter, masked.
type letterPage struct {
	*deadletter.Letter
	Payload     payload
	Headers     broker.Headers
	MoreHeaders int
	History     []deadletter.Stay
	Masked      bool
	Tombstone   bool
}

func (c *Console) showLetter(v *visit, place, as string) error {
	span, err := c.cfg.Topic.ParsePlace(place)
	if err != nil || span.End-span.Start != 1 {
		return refuse(http.StatusBadRequest, "%q is no letter: write partition/offset, such as 0/17", place)
	}
	ctx, cancel := context.WithTimeout(v.r.Context(), letterWait)
	defer cancel()
	l, err := c.cfg.Topic.Get(ctx, span.Partition, span.Start)
	if errors.Is(err, deadletter.ErrNotFound) || errors.Is(err, broker.ErrNoTopic) {
		return problem{http.StatusNotFound, err}
	} else if err != nil {
		return fmt.Errorf("the letter cannot be read; is the broker away? %w", err)
	}
	page := letterPage{Letter: c.masked(l), Masked: c.cfg.Mask != nil}
	if page.History, err = c.cfg.Topic.History(ctx, l); err != nil {
		return err
	}
	for i := range page.History {
		stay := &page.History[i]
		if stay.Entries = stay.Entries[max(0, len(stay.Entries)-maxEntries):]; stay.Letter != nil {
			stay.Letter = c.masked(stay.Letter)
		}
	}
	m := page.Message
	page.Payload, page.Headers = layOut(m.Value, as), m.Headers[:min(len(m.Headers), maxHeaders)]
	page.MoreHeaders, page.Tombstone = len(m.Headers)-len(page.Headers), m.Value == nil
	c.render(v, http.StatusOK, "letter", frame{Title: "Letter " + placeOf(m.Position()), Tab: "letters", Poll: 5 * time.Second, Body: page})
	return nil
}
