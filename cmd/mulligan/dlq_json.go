package main

import (
	"encoding/base64"
	"time"
	"unicode/utf8"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

// The lines of --json have types of their own, so that they stay as
// docs/dead-letters.md has them when the library changes. Every field is always
// there, and a list is never null.

// bytesJSON is null, a string or, for what is not UTF-8, {"base64": "…"}.
type bytesJSON any

func newBytesJSON(b []byte) bytesJSON {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return string(b)
	}
	return map[string]string{"base64": base64.StdEncoding.EncodeToString(b)}
}

// timeJSON cannot fail on a wild year, as time.Time's own encoding does.
func timeJSON(t time.Time) *string {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC().Format("2006-01-02T15:04:05.000Z"))
}

func listJSON[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, element := range list {
		converted[i] = convert(element)
	}
	return converted
}

type causeJSON struct {
	Cause     deadletter.CauseID `json:"cause"`
	Count     int                `json:"count"`
	Pattern   string             `json:"pattern"`
	ErrorType string             `json:"error_type"`
	Example   string             `json:"example"`
	First     *string            `json:"first"`
	Last      *string            `json:"last"`
	Sources   []sourceJSON       `json:"sources"`
}

type sourceJSON struct {
	Topic string `json:"topic"`
	Group string `json:"group"`
	Count int    `json:"count"`
}

func newCauseJSON(c *deadletter.Cause) causeJSON {
	return causeJSON{
		c.ID, c.Count, c.Pattern, c.ErrorType, c.Example, timeJSON(c.First), timeJSON(c.Last),
		listJSON(c.Sources, func(s deadletter.Source) sourceJSON { return sourceJSON{s.Topic, s.Group, s.Count} }),
	}
}

type letterJSON struct {
	At          string             `json:"at"`
	Partition   int                `json:"partition"`
	Offset      int64              `json:"offset"`
	Time        *string            `json:"time"`
	State       deadletter.State   `json:"state"`
	Format      deadletter.Format  `json:"format"`
	Damage      []string           `json:"damage"`
	Transformed []string           `json:"transformed"`
	MessageID   string             `json:"message_id"`
	Origin      originJSON         `json:"origin"`
	Group       string             `json:"group"`
	Cause       deadletter.CauseID `json:"cause"`
	Error       string             `json:"error"`
	ErrorType   string             `json:"error_type"`
	Stack       string             `json:"stack"`
	Policy      string             `json:"policy"`
	Attempts    int                `json:"attempts"`
	Redrives    int                `json:"redrives"`
	FirstFailed *string            `json:"first_failed"`
	Failed      *string            `json:"failed"`
	Key         bytesJSON          `json:"key"`
	Value       bytesJSON          `json:"value"`
	Headers     []headerJSON       `json:"headers"`
}

type originJSON struct {
	System    string  `json:"system"`
	Topic     string  `json:"topic"`
	Partition *int    `json:"partition"`
	Offset    *int64  `json:"offset"`
	Time      *string `json:"time"`
}

type headerJSON struct {
	Key   bytesJSON `json:"key"`
	Value bytesJSON `json:"value"`
}

func newLetterJSON(l *deadletter.Letter) letterJSON {
	m, origin := &l.Message, originJSON{System: l.OriginSystem, Topic: l.Origin.Topic, Time: timeJSON(l.OriginTime)}
	if l.Origin.Offset != broker.NoOffset {
		origin.Partition, origin.Offset = &l.Origin.Partition, &l.Origin.Offset
	}
	return letterJSON{
		At: m.Position().String(), Partition: m.Partition, Offset: m.Offset, Time: timeJSON(m.Time),
		State: l.State, Format: l.Format, Damage: append([]string{}, l.Damage...), Transformed: append([]string{}, l.Transformed...),
		MessageID: l.MessageID, Origin: origin, Group: l.Group,
		Cause: l.Cause, Error: l.Error, ErrorType: l.ErrorType, Stack: l.Stack, Policy: l.Policy,
		Attempts: l.Attempts, Redrives: l.Redrives, FirstFailed: timeJSON(l.FirstFailed), Failed: timeJSON(l.Failed),
		Key: newBytesJSON(m.Key), Value: newBytesJSON(m.Value),
		Headers: listJSON(m.Headers, func(h broker.Header) headerJSON {
			return headerJSON{newBytesJSON([]byte(h.Key)), newBytesJSON(h.Value)}
		}),
	}
}

type historyJSON struct {
	letterJSON
	History []stayJSON `json:"history"`
}

type stayJSON struct {
	At      string      `json:"at"`
	Time    *string     `json:"time"`
	Error   *string     `json:"error"`
	Actions []entryJSON `json:"actions"`
}

type entryJSON struct {
	Action   deadletter.Action `json:"action"`
	By       string            `json:"by"`
	Time     *string           `json:"time"`
	Note     string            `json:"note"`
	To       string            `json:"to"`
	LeftOpen bool              `json:"left_open"`
}

func newHistoryJSON(l *deadletter.Letter, history []deadletter.Stay) historyJSON {
	return historyJSON{newLetterJSON(l), listJSON(history, func(s deadletter.Stay) stayJSON {
		stay := stayJSON{At: s.Position.String(), Time: timeJSON(s.Time), Actions: listJSON(s.Entries, func(e deadletter.Entry) entryJSON {
			return entryJSON{e.Action, e.By, timeJSON(e.Time), e.Note, e.To, e.LeftOpen}
		})}
		if s.Letter != nil {
			stay.Error = &s.Letter.Error
		}
		return stay
	})}
}

type planJSON struct {
	Type         string                   `json:"type"`
	Action       deadletter.Action        `json:"action"`
	Count        int                      `json:"count"`
	StayOpen     int                      `json:"stay_open"`
	OverLimit    int                      `json:"over_limit"`
	LeftOut      map[deadletter.State]int `json:"left_out"`
	AlreadySent  int                      `json:"already_sent"`
	Refused      []refusalJSON            `json:"refused"`
	Destinations []destinationJSON        `json:"destinations"`
	Warnings     []string                 `json:"warnings"`

	Rate                float64 `json:"rate"`
	DeliveryUnconfirmed bool    `json:"delivery_unconfirmed"`
}

type refusalJSON struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
	First  string `json:"first"`
}

type destinationJSON struct {
	sourceJSON
	Readers []string `json:"readers"`
}

func newPlanJSON(p *deadletter.Plan) planJSON {
	return planJSON{
		"plan", p.Request.Action, p.Count, p.StayOpen, p.OverLimit, p.LeftOut, p.AlreadySent,
		listJSON(p.Refused, func(r deadletter.Refusal) refusalJSON { return refusalJSON{r.Reason, r.Count, r.First.String()} }),
		listJSON(p.Destinations, func(d deadletter.Destination) destinationJSON {
			return destinationJSON{sourceJSON{d.Topic, d.Group, d.Count}, append([]string{}, d.Readers...)}
		}),
		append([]string{}, p.Warnings...),
		p.Rate, p.DeliveryUnconfirmed,
	}
}

type resultJSON struct {
	Type       string            `json:"type"`
	Action     deadletter.Action `json:"action"`
	Done       int               `json:"done"`
	Skipped    int               `json:"skipped"`
	Failed     int               `json:"failed"`
	HeldBack   int               `json:"held_back"`
	Unsure     int               `json:"unsure"`
	NotReached int               `json:"not_reached"`

	DeliveryUnconfirmed bool `json:"delivery_unconfirmed"`
}
