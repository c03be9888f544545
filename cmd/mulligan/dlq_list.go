package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter"
)

func dlqList() *cobra.Command {
	var j dlqJob
	var limit int
	var mask masking
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List letters, the newest first",
		Long: `Lists the newest open letters. With --json and no --limit it prints every letter
that the filters choose, whole, in the order of each partition.`,
	}
	countFlag(cmd, &limit, "limit", "show the `n` newest letters (default 50, or all with --json)")
	j.filters.registerState(cmd)
	mask.register(cmd)
	return j.attach(cmd, func(cmd *cobra.Command, _ []string) error {
		defer mask.remark(j.screen)
		if j.json && limit == 0 {
			return j.export(cmd.Context(), &mask)
		}
		return j.list(cmd.Context(), cmp.Or(limit, defaultRows), &mask)
	})
}

func (j *dlqJob) list(ctx context.Context, limit int, mask *masking) error {
	rows, shown := [][]string{{"AT", "FAILED", "STATE", "CAUSE", "SOURCE", "KEY", "ERROR"}}, 0
	list, err := j.topic.List(ctx, openByDefault(j.filter), limit, j.progress("Reading"), func(l *deadletter.Letter) error {
		if shown++; shown == 1 {
			j.endBar()
		}
		if l = mask.letter(l); j.json {
			return j.printJSON(newLetterJSON(l))
		}
		at := fmt.Sprintf("%d/%d", l.Message.Partition, l.Message.Offset)
		row := []string{at, clock(l.Failed), l.State.String(), l.Cause.String(), l.Origin.Topic, string(l.Message.Key), errorText(l.Error, l.ErrorType)}
		for i := range row {
			row[i] = strings.Clone(row[i]) // or it would keep the whole letter
		}
		rows = append(rows, row)
		return nil
	})
	if j.endBar(); err != nil {
		return err
	}
	total := list.Total
	if len(rows) > 1 {
		printTable(j.out, j.width, rows, false)
	}
	if shown < total {
		j.remark("The newest %s of %s; --limit shows more.", number(shown), counted(total, "letter"))
	} else {
		j.remark("%s.", counted(total, "letter"))
	}
	return j.remarkLeftOut(ctx, list.LeftOut)
}

// export prints each letter as it is read, and so keeps none.
func (j *dlqJob) export(ctx context.Context, mask *masking) error {
	var progress deadletter.Progress
	if j.width == 0 { // or the bar would be drawn among the lines
		progress = j.progress("Reading")
	}
	states, anyState := openByDefault(j.filter).States, j.filter
	anyState.States = nil
	total, leftOut := 0, make(map[deadletter.State]int)
	if err := j.topic.Scan(ctx, anyState, progress, func(l *deadletter.Letter) error {
		if !slices.Contains(states, l.State) {
			leftOut[l.State]++
			return nil
		}
		total++
		return j.printJSON(newLetterJSON(mask.letter(l)))
	}); err != nil {
		return err
	}
	j.remark("%s.", counted(total, "letter"))
	return j.remarkLeftOut(ctx, leftOut)
}
