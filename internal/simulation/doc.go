// Package simulation holds only tests. They run the real engine in virtual time,
// with a configuration, a workload and faults that are drawn from a seed, and hold
// its history against package history. docs/verification.md has the commands.
package simulation
