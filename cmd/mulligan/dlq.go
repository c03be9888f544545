package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter"
)

func dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "See why messages were dead-lettered, and send them back",
		Long: `Reads a dead-letter topic, whether Mulligan or another framework wrote it. It
joins no group, commits nothing and deletes nothing. What was redriven or
dismissed is kept in a journal topic, so an action that was cut short resumes
when it is run again. One action runs on a topic at a time.

On RabbitMQ it reads streams. The letters of a classic or a quorum queue must
first be moved to one, with collect.

` + exitHelp,
		Example: `  mulligan dlq summary --brokers localhost:9092 --topic orders.dlq --since 2h
  mulligan dlq show    --brokers localhost:9092 --topic orders.dlq 0/17
  mulligan dlq redrive --brokers localhost:9092 --topic orders.dlq --cause 5f0c1e9ab274`,
		// Without these two, a mistyped subcommand would print the help and succeed.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(dlqSummary(), dlqList(), dlqShow(), dlqRedrive(), dlqDismiss(), dlqRestore(), dlqCollect())
	return cmd
}

// dlqJob is what each dlq command works with.
type dlqJob struct {
	source  source
	filters filterFlags
	json    bool

	// These are set when it runs.
	*screen
	topic  *deadletter.Topic
	filter deadletter.Filter
}

// attach gives cmd the flags that all have, and has it call work with the topic
// open.
func (j *dlqJob) attach(cmd *cobra.Command, work func(cmd *cobra.Command, args []string) error) *cobra.Command {
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&j.json, "json", false, "print lines of JSON, for programs")
	j.source.register(cmd)
	if cmd.Args == nil {
		cmd.Args = noArguments
		j.filters.register(cmd)
		_ = cmd.RegisterFlagCompletionFunc("cause", j.completeCause)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		j.screen = newScreen(cmd)
		defer j.source.close()
		topic, err := j.source.open(cmd.Context(), j.remark)
		if err != nil {
			return err
		}
		if j.filter, err = j.filters.filter(topic); err != nil {
			return exitError{err, exitUsage}
		}
		j.topic = topic
		err = work(cmd, args)
		if j.endBar(); err == nil && cmd.Flag("yes") == nil { // an action's preview has its own warning
			j.remarkOnJournal(cmd.Context())
		}
		if flushed := j.out.Flush(); !errors.Is(err, flushed) && flushed != nil {
			return errors.Join(err, flushed)
		}
		return err
	}
	return cmd
}

func (j *dlqJob) remarkOnJournal(ctx context.Context) {
	if journal, err := j.topic.Journal(ctx); err == nil && journal.Trimmed {
		j.remark("The oldest records of the journal %q were deleted, so letters that were redriven or dismissed may count as open.", j.topic.Config().Journal)
	}
}

func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return exitf(exitUsage, "%q belongs to no flag: put quotes around a value with spaces, and --at before a position", args[0])
	}
	return nil
}
