//go:build !released

package main

import (
	"flag"

	"github.com/mulligan/mulligan/consumer"
)

var formerGroup = flag.String("former", "", "a group whose retry copies this one takes over")

// addNewSettings sets what the last release does not have.
func addNewSettings(cfg *consumer.Config) {
	if *formerGroup != "" {
		cfg.FormerGroups = []string{*formerGroup}
	}
}
