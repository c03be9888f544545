// Command mulligan shows what becomes of messages whose handler fails, and sends
// dead letters back.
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
	os.Exit(exitCode(runRoot(ctx, rootCommand())))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "mulligan",
		Short:         "Retry, move or skip failed messages, and lose none",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true, // runRoot makes them printable
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.AddCommand(dlqCommand())
	root.AddCommand(consoleCommand())
	root.AddCommand(demoCommand())
	return root
}
