package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/internal/demo"
)

func demoCommand() *cobra.Command {
	var brokers []string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run failing orders through a policy chain, and account for each",
		Long: `Produces orders of which some fail for a moment, some for longer and some for
good, and consumes them with retries, a retry topic, a dead-letter topic and a
notification. Then it reads the topics back, prints what became of the orders,
and fails if that does not add up.

It runs on an embedded broker unless --brokers names a cluster. There it creates
topics and a group with fresh names (mulligan-demo-...), and deletes them after.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An unset shell variable must not pass for a run on the real cluster.
			if cmd.Flags().Changed("brokers") && len(brokers) == 0 {
				return errors.New("--brokers is empty: give host:port, or leave it out for the embedded broker")
			}
			return demo.Run(cmd.Context(), cmd.OutOrStdout(), brokers)
		},
	}
	cmd.Flags().StringSliceVar(&brokers, "brokers", nil, "`host:port` of a Kafka cluster; several are separated by commas")
	return cmd
}
