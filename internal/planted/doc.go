// Package planted holds only tests. They show that the other tests can fail: each
// plants one fault in a copy of a source file, and expects a check to catch it.
// docs/verification.md has the command.
package planted
