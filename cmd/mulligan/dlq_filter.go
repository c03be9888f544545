package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/internal/printable"
)

// filterFlags are the flags that choose letters.
type filterFlags struct {
	chosen deadletter.Filter
	places []string // which only a topic can parse
}

func (f *filterFlags) register(cmd *cobra.Command) {
	c, now := &f.chosen, time.Now()
	listFlag(cmd, "cause", "only the causes with these `ids`, as summary shows them", func(text string) error {
		var id deadletter.CauseID
		err := id.UnmarshalText([]byte(text))
		c.Causes = append(c.Causes, id)
		return err
	})
	// Spaces count in these two: without its last, "order 1 " would match more.
	valueFlag(cmd, "error", "only errors with this `text` in them or their type, in any case", func(text string) error {
		c.Error = text
		return nil
	})
	valueFlag(cmd, "key", "only this `key`", func(text string) error { return f.setKey([]byte(text)) })
	valueFlag(cmd, "key-base64", "only this binary `key`, in base64", func(text string) error {
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
		return errors.Join(err, f.setKey(key))
	})
	textFlag(cmd, &c.Source, "source", "only messages from this `topic`")
	textFlag(cmd, &c.Group, "group", "only messages that failed in this consumer `group`")
	textFlag(cmd, &c.MessageID, "message-id", "only the message with this `id`")
	valueFlag(cmd, "since", "only failures from this `time` on: 30m, 2h, 7d, 2006-01-31, 2006-01-31T15:04:05Z", func(text string) (err error) {
		c.Since, err = deadletter.ParseTime(text, now)
		return err
	})
	valueFlag(cmd, "until", "only failures before this `time`", func(text string) (err error) {
		c.Until, err = deadletter.ParseTime(text, now)
		return err
	})
	listFlag(cmd, "at", "only these `places`: 2/17 (partition/offset), 2/17-40, 2/17- or 2", f.addPlace)
}

// addPlace refuses the 3 of "0/1,3", which reads as an offset and would choose a
// whole partition.
func (f *filterFlags) addPlace(place string) error {
	if n := len(f.places); n > 0 && strings.Contains(f.places[n-1], "/") && !strings.Contains(place, "/") {
		return fmt.Errorf("%q after a position may be an offset or a partition: write PARTITION/%[2]s for the one, or %[2]s/0- for the other", place, place)
	}
	f.places = append(f.places, place)
	return nil
}

func (f *filterFlags) setKey(key []byte) error {
	if f.chosen.Key != nil && string(f.chosen.Key) != string(key) {
		return errors.New("give --key or --key-base64, not both")
	}
	f.chosen.Key = key
	return nil
}

// registerState is for the commands that can take letters in any state.
func (f *filterFlags) registerState(cmd *cobra.Command) {
	listFlag(cmd, "state", "letters in these `states`: open, redriven, dismissed or all (default open)", func(text string) error {
		if strings.EqualFold(text, "all") {
			f.chosen.States = append(f.chosen.States, deadletter.Open, deadletter.Redriven, deadletter.Dismissed)
			return nil
		}
		var state deadletter.State
		err := state.UnmarshalText([]byte(strings.ToLower(text)))
		f.chosen.States = append(f.chosen.States, state)
		return err
	})
	suggest(cmd, "state", "open", "redriven", "dismissed", "all")
}

func (f *filterFlags) filter(topic *deadletter.Topic) (deadletter.Filter, error) {
	c := f.chosen
	if !c.Since.IsZero() && !c.Until.IsZero() && !c.Since.Before(c.Until) {
		return c, fmt.Errorf("--since (%s) is not before --until (%s)", clock(c.Since), clock(c.Until))
	}
	for _, place := range f.places {
		span, err := topic.ParsePlace(place)
		if err != nil {
			return c, fmt.Errorf("--at: %w", err)
		}
		c.At = append(c.At, span)
	}
	return c, nil
}

// openByDefault returns f for the open letters, unless it names states.
func openByDefault(f deadletter.Filter) deadletter.Filter {
	if len(f.States) == 0 {
		f.States = []deadletter.State{deadletter.Open}
	}
	return f
}

// completeCause offers the causes that it finds while a person will wait.
func (j *dlqJob) completeCause(cmd *cobra.Command, _ []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	defer j.source.close()
	topic, err := j.source.open(ctx, func(string, ...any) {})
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var found deadletter.Summary
	_ = topic.Scan(ctx, deadletter.Filter{}, nil, func(l *deadletter.Letter) error { // a part is of use too
		found.Add(l)
		return nil
	})
	for _, c := range found.Causes() {
		c, _ = c.Masked()
		ids = append(ids, cobra.CompletionWithDesc(c.ID.String(), cut(printable.Line(c.Pattern), 60)))
	}
	return ids, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
