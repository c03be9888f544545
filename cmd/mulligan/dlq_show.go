package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/internal/printable"
)

func dlqShow() *cobra.Command {
	var j dlqJob
	var mask masking
	cmd := &cobra.Command{
		Use:   "show PARTITION/OFFSET",
		Short: "Show one letter whole, with its history",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one position, such as 0/17, as list shows it")
			}
			return nil
		},
	}
	mask.register(cmd)
	return j.attach(cmd, func(cmd *cobra.Command, args []string) error { return j.show(cmd.Context(), args[0], &mask) })
}

func (j *dlqJob) show(ctx context.Context, place string, mask *masking) error {
	at, err := j.topic.ParsePlace(place)
	if err != nil || at.End != at.Start+1 {
		return exitf(exitUsage, "%q is not one position: write partition/offset, such as 0/17", place)
	}
	l, err := j.topic.Get(ctx, at.Partition, at.Start)
	if errors.Is(err, deadletter.ErrNotFound) {
		return exitError{err, exitNoLetter}
	}
	if err != nil {
		return err
	}
	history, err := j.topic.History(ctx, l)
	if err != nil {
		return err
	}
	l, history = mask.letter(l), mask.history(history)
	defer mask.remark(j.screen)
	if j.json {
		return j.printJSON(newHistoryJSON(l, history))
	}
	printFacts(j.out, l)
	printSection(j.out, "Error", l.Error)
	printSection(j.out, "Stack", l.Stack)
	printSection(j.out, "History", historyText(history))
	printSection(j.out, "Headers", headersText(l))
	printSection(j.out, "Key", payloadText(l.Message.Key))
	printSection(j.out, "Value", payloadText(l.Message.Value))
	return nil
}

func printFacts(w io.Writer, l *deadletter.Letter) {
	origin := l.Origin.Topic
	if l.Origin.Offset != broker.NoOffset {
		origin = l.Origin.String()
	}
	if l.OriginSystem != "" {
		origin += " on " + l.OriginSystem
	}
	for _, fact := range [][2]string{
		{"Position", l.Message.Position().String()},
		{"State", l.State.String()},
		{"Format", string(l.Format)},
		{"Damaged", strings.Join(l.Damage, ", ")},
		{"Transformed", strings.Join(l.Transformed, ", ")},
		{"Message id", l.MessageID},
		{"Origin", origin},
		{"Produced", zonedClock(l.OriginTime)},
		{"Group", l.Group},
		{"First failed", zonedClock(l.FirstFailed)},
		{"Failed", zonedClock(l.Failed)},
		{"Attempts", number(l.Attempts)},
		{"Redrives", number(l.Redrives)},
		{"Policy", l.Policy},
		{"Cause", l.Cause.String()},
		{"Error type", l.ErrorType},
	} {
		if fact[1] != "" && fact != [2]string{"Attempts", "0"} {
			line(w, "%-14s%s", fact[0], fact[1])
		}
	}
}

func zonedClock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return clock(t) + t.Local().Format(" -0700")
}

// printSection indents each line, so that none can pass for one of ours.
func printSection(w io.Writer, heading, text string) {
	if text == "" {
		return
	}
	fmt.Fprintf(w, "\n%s\n", heading)
	for row := range strings.Lines(printable.Text(text)) {
		fmt.Fprintln(w, " ", strings.TrimSuffix(row, "\n"))
	}
}

func historyText(history []deadletter.Stay) string {
	var text strings.Builder
	for _, stay := range history {
		why := "no longer in this topic"
		if stay.Letter != nil {
			why = cut(stay.Letter.Error, maxError)
		}
		line(&text, "%s  dead letter at %v: %s", clock(stay.Time), stay.Position, why)
		for _, e := range stay.Entries {
			what := verbs[e.Action].past
			if e.To != "" {
				what += " to " + e.To
			}
			if e.LeftOpen {
				what += " (left open)"
			}
			if what += " by " + e.By; e.Note != "" {
				what += ": " + e.Note
			}
			line(&text, "%s  %s", clock(e.Time), what)
		}
	}
	return text.String()
}

func headersText(l *deadletter.Letter) string {
	var text strings.Builder
	for _, h := range l.Message.Headers {
		value := string(h.Value)
		switch value {
		case "":
			value = payloadText(h.Value)
		case l.Stack:
			value = "(the stack above)"
		}
		line(&text, "%s: %s", h.Key, value)
	}
	return text.String()
}

// payloadText lays JSON out, and dumps what is not text in hex.
func payloadText(b []byte) string {
	switch {
	case b == nil:
		return "(null)"
	case len(b) == 0:
		return "(empty)"
	case !utf8.Valid(b) || bytes.Contains(b, []byte{0}):
		return hex.Dump(b)
	}
	// Indentation can multiply a document by its depth, which the brackets bound.
	brackets := bytes.Count(b, []byte("[")) + bytes.Count(b, []byte("{"))
	var laidOut bytes.Buffer
	if brackets < (32<<20)/len(b) && json.Indent(&laidOut, b, "", "  ") == nil {
		return laidOut.String()
	}
	return string(b)
}
