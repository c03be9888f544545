package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter/console"
	"github.com/mulligan/mulligan/internal/demo"
)

func demoCommand() *cobra.Command {
	var brokers []string
	var live bool
	var site consoleFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run failing orders through a policy chain, and account for each",
		Long: `Produces orders of which some fail for a moment, some for longer and some for
good, and consumes them with retries, a retry topic, a dead-letter topic and a
notification. Then it reads the topics back, prints what became of the orders,
and fails if that does not add up.

It runs on an embedded broker unless --brokers names a cluster. There it creates
topics and a group with fresh names (mulligan-demo-...), and deletes them after.

With --console it keeps orders coming and a consumer running until Ctrl-C, and
serves the web page on their dead letters.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An unset shell variable must not pass for a run on the real cluster.
			if cmd.Flags().Changed("brokers") && len(brokers) == 0 {
				return errors.New("--brokers is empty: give host:port, or leave it out for the embedded broker")
			}
			if !live {
				if site != (consoleFlags{}) {
					return errors.New("--listen, --token-file and --read-only are for --console")
				}
				return demo.Run(cmd.Context(), cmd.OutOrStdout(), brokers)
			}
			if err := site.listen(); err != nil {
				return err
			}
			defer site.listener.Close()
			return demo.Live(cmd.Context(), cmd.OutOrStdout(), brokers, func(ctx context.Context, cfg console.Config) error {
				return site.serve(ctx, cmd, cfg)
			})
		},
	}
	cmd.Flags().StringSliceVar(&brokers, "brokers", nil, "`host:port` of a Kafka cluster; several are separated by commas")
	cmd.Flags().BoolVar(&live, "console", false, "go on running, and serve the web page")
	site.register(cmd)
	return cmd
}
