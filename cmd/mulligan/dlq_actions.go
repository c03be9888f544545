package main

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter"
)

// verbs are the words for each action.
var verbs = map[deadletter.Action]struct{ order, doing, past string }{
	deadletter.Redrive: {"Redrive", "Redriving", "redriven"},
	deadletter.Dismiss: {"Dismiss", "Dismissing", "dismissed"},
	deadletter.Restore: {"Restore", "Restoring", "restored"},
}

// actionJob is a command that writes.
type actionJob struct {
	dlqJob
	request     deadletter.Request
	by          string
	yes, dryRun bool
}

func dlqRedrive() *cobra.Command {
	var a actionJob
	cmd := &cobra.Command{
		Use:   "redrive",
		Short: "Send letters back",
		Long: `Sends a copy of each open letter that the filters choose back to its origin, in
the origin's order, with a fresh budget of attempts. The copy is addressed to the
group that failed, so other Mulligan groups pass over it. Other consumers do not.

With --to, a letter stays open unless its group reads that topic. So a trial on
a test topic closes nothing.

An MQTT broker silently drops the copies that a reader's session has no room for.
So delivery via mqtt:// is unconfirmed, and over 100 letters need --rate or --limit.

It shows what it would do, and asks. If it is cut short, run it again.`,
	}
	textFlag(cmd, &a.request.To, "to", "send the copies to this `topic`, for every group that reads it")
	cmd.Flags().BoolVar(&a.request.Close, "close", false, "with --to: mark the letters as redriven even if their group does not read that topic")
	valueFlag(cmd, "rate", "send at most `n` copies a second (default no limit, or 100 via MQTT)", func(text string) error {
		rate, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimSpace(text), "/s"), 64)
		if a.request.Rate = rate; err != nil || !(rate > 0) || math.IsInf(rate, 0) {
			return errors.New("it must be a number above 0, such as 200 or 0.5")
		}
		return nil
	})
	countFlag(cmd, &a.source.config.MaxRedrives, "max-redrives", "refuse messages that were redriven `n` times (default 3)")
	cmd.Flags().BoolVar(&a.request.Force, "force", false, "also send letters that were redriven too often or transformed, whose group is gone, whose journal entries may be lost, or whose destination cannot be checked for compaction")
	a.filters.registerState(cmd)
	a.attachAction(cmd, deadletter.Redrive)
	a.source.registerVia(cmd)
	return cmd
}

func dlqDismiss() *cobra.Command {
	return new(actionJob).attachAction(&cobra.Command{
		Use:   "dismiss",
		Short: "Set letters aside",
		Long: `Marks the open letters that the filters choose as dismissed, so that summary,
list and redrive leave them out. Nothing is deleted, and restore undoes it.`,
	}, deadletter.Dismiss)
}

func dlqRestore() *cobra.Command {
	var a actionJob
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Open dismissed or redriven letters again",
		Long: `Opens again the dismissed letters that the filters choose. It opens redriven
letters with --state redriven, or if --at names them one by one. The next
redrive then sends them again.`,
	}
	a.filters.registerState(cmd)
	cmd.Flag("state").Usage = "letters in these `states`: dismissed, redriven or all (default dismissed)"
	return a.attachAction(cmd, deadletter.Restore)
}

func (a *actionJob) attachAction(cmd *cobra.Command, action deadletter.Action) *cobra.Command {
	a.request.Action = action
	cmd.Long += "\n\n" + exitHelp
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "show what would be done, and write nothing")
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	countFlag(cmd, &a.request.Limit, "limit", "take only the `n` oldest letters")
	textFlag(cmd, &a.request.Note, "note", "`text` to keep in the journal, such as a reason")
	textFlag(cmd, &a.by, "by", "the `name` to keep in the journal (default user@host)")
	return a.attach(cmd, func(cmd *cobra.Command, _ []string) error { return a.act(cmd.Context()) })
}
