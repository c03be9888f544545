package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// setter is a flag that refuses what an unset shell variable leaves behind: an
// empty value, or the next flag. Taken as no flag at all, either would widen a
// filter or turn TLS off.
type setter struct {
	set     func(string) error
	repeats bool
	value   string
}

func (s *setter) String() string { return s.value }

// Type tells the completion whether to offer the flag a second time.
func (s *setter) Type() string {
	if s.repeats {
		return "stringArray"
	}
	return "string"
}

func (s *setter) Set(value string) error {
	switch {
	case strings.TrimSpace(value) == "":
		return errors.New("it is empty; give a value, or leave the flag out")
	case strings.HasPrefix(value, "--"):
		return errors.New("that is a flag, so the value is missing")
	case !s.repeats && s.value != "" && s.value != value:
		return fmt.Errorf("it takes one value, and has %q already", s.value)
	}
	s.value = value
	return s.set(value)
}

// valueFlag adds a flag whose one value goes to set as it was typed.
func valueFlag(cmd *cobra.Command, name, usage string, set func(string) error) {
	cmd.Flags().Var(&setter{set: set}, name, usage)
}

// textFlag adds a flag whose value goes to *into, without the spaces around it.
func textFlag(cmd *cobra.Command, into *string, name, usage string) {
	valueFlag(cmd, name, usage, func(value string) error {
		*into = strings.TrimSpace(value)
		return nil
	})
}

// listFlag adds a flag that may be repeated, and hold several values with commas
// or spaces between them.
func listFlag(cmd *cobra.Command, name, usage string, add func(string) error) {
	cmd.Flags().Var(&setter{repeats: true, set: func(list string) error {
		values := strings.Fields(strings.ReplaceAll(list, ",", " "))
		if len(values) == 0 {
			return errors.New("the list is empty; give a value, or leave the flag out")
		}
		for _, value := range values {
			if err := add(value); err != nil {
				return err
			}
		}
		return nil
	}}, name, usage)
}

// countFlag adds a flag for a number above 0. Zero is refused, since the library
// takes it for no limit.
func countFlag(cmd *cobra.Command, into *int, name, usage string) {
	valueFlag(cmd, name, usage, func(value string) (err error) {
		if *into, err = strconv.Atoi(strings.TrimSpace(value)); err != nil || *into < 1 {
			return errors.New("it must be a whole number above 0, in digits alone")
		}
		return nil
	})
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}

// suggest has the shell complete a flag with these words.
func suggest(cmd *cobra.Command, name string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

// fileFlag adds a flag that the shell completes with the names of files.
func fileFlag(cmd *cobra.Command, into *string, name, usage string) {
	textFlag(cmd, into, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault))
}
