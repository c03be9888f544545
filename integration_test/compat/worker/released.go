//go:build released

package main

import "github.com/mulligan/mulligan/consumer"

func addNewSettings(*consumer.Config) {}
