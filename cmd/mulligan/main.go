// Command mulligan shows what becomes of messages whose handler fails.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal lets a command clean up; a second ends it at once.
	context.AfterFunc(ctx, stop)
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:          "mulligan",
		Short:        "Retry, move or skip failed messages, and lose none",
		SilenceUsage: true,
	}
	root.SetErrPrefix("mulligan:")
	root.AddCommand(demoCommand())
	return root
}
