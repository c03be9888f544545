package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter"
)

func dlqSummary() *cobra.Command {
	var j dlqJob
	var limit int
	var mask masking
	cmd := &cobra.Command{
		Use:   "summary",
		Short: "Count the letters by cause",
		Long: `Groups the open letters by cause, the largest first. Errors that differ only in
ids and numbers are one cause. Its id is what --cause takes.`,
	}
	countFlag(cmd, &limit, "limit", "show the `n` largest causes (default 50, or all with --json)")
	j.filters.registerState(cmd)
	mask.register(cmd)
	return j.attach(cmd, func(cmd *cobra.Command, _ []string) error { return j.summarize(cmd.Context(), limit, &mask) })
}

const defaultRows = 50

func (j *dlqJob) summarize(ctx context.Context, limit int, mask *masking) error {
	defer mask.remark(j.screen)
	summary, err := j.topic.Summarize(ctx, openByDefault(j.filter), j.progress("Reading"))
	if j.endBar(); err != nil {
		return err
	}
	all := summary.Causes()
	causes := all
	if limit > 0 || !j.json {
		causes = all[:min(len(all), cmp.Or(limit, defaultRows))]
	}
	rows := [][]string{{"CAUSE", "COUNT", "FIRST", "LAST", "SOURCE", "ERROR"}}
	for _, c := range causes {
		if c = mask.cause(c); !j.json {
			rows = append(rows, []string{c.ID.String(), number(c.Count), clock(c.First), clock(c.Last), sourcesText(c.Sources), errorText(c.Pattern, c.ErrorType)})
		} else if err := j.printJSON(newCauseJSON(&c)); err != nil {
			return err
		}
	}
	if len(rows) > 1 {
		printTable(j.out, j.width, rows, true) // a wrapped error names its cause last
	}
	j.remark("%s with %s.", counted(summary.Total, "letter"), counted(len(all), "cause"))
	if len(causes) < len(all) {
		j.remark("These are the largest %s; --limit shows more.", number(len(causes)))
	}
	if summary.Others > 0 {
		j.remark("Of the letters, %s have causes too rare to be counted; narrow the filter to see them.", number(summary.Others))
	}
	return j.remarkLeftOut(ctx, summary.LeftOut)
}

// remarkLeftOut tells what the journal hid, and what it may have failed to.
func (j *dlqJob) remarkLeftOut(ctx context.Context, leftOut map[deadletter.State]int) error {
	if len(leftOut) > 0 {
		j.remark("Left out: %s; --state all shows them.", statesText(leftOut))
	}
	journal, err := j.topic.Journal(ctx)
	if err == nil && journal.Unreadable > 0 {
		j.remark("Warning: %s of the journal cannot be read; letters that they told of count as open.", counted(journal.Unreadable, "record"))
	}
	return err
}

// statesText returns "3 redriven, 1 dismissed".
func statesText(counts map[deadletter.State]int) string {
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, number(counts[state])+" "+state.String())
	}
	return strings.Join(parts, ", ")
}

// sourcesText names the largest source, and counts the others.
func sourcesText(sources []deadletter.Source) string {
	if len(sources) == 0 {
		return ""
	}
	text := cmp.Or(sources[0].Topic, "unknown")
	if sources[0].Group != "" {
		text += " (" + sources[0].Group + ")"
	}
	if len(sources) > 1 {
		text = fmt.Sprintf("%s +%d", cut(text, maxCell-4), len(sources)-1)
	}
	return text
}

// errorText has the type too, as two causes may differ in that alone.
func errorText(text, errorType string) string {
	if text != "" && errorType != "" {
		return text + " [" + errorType + "]"
	}
	return cmp.Or(text, errorType, "(no error is recorded)")
}
