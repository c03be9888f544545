package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/internal/printable"
)

// Scripts rely on these.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitNoLetter    = 3
	exitIncomplete  = 4
	exitDeclined    = 5
	exitBusy        = 6
	exitInterrupted = 130
)

const exitHelp = `Exit codes:
  0    done, or all that was chosen had been done before
  1    failed, for example at the cluster
  2    a mistake in the flags or their files; nothing was written
  3    no letter is at that position, or the filters of an action match none
  4    some letters were refused and stay as they were; the others are done
  5    the answer was no; nothing was written
  6    another action on this topic is under way; nothing was done
  130  interrupted; run it again to resume`

// exitError is an error with an exit code other than exitFailed.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func exitf(code int, format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), code}
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	if err != nil {
		return exitFailed
	}
	return 0
}

// runRoot runs the command line, and prints the error that it returns.
func runRoot(ctx context.Context, root *cobra.Command) error {
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return nil
	case !parsed:
		err = exitf(exitUsage, "%w\nSee '%s --help'.", err, cmd.CommandPath())
	case ctx.Err() != nil && exitCode(err) == exitFailed:
		err = exitf(exitInterrupted, "interrupted: %w", err)
	}
	root.PrintErrln("mulligan:", printable.Text(err.Error()))
	return err
}
