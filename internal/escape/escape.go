// Package escape turns a panic or runtime.Goexit in users' code into an error.
package escape

import (
	"runtime/debug"

	"github.com/mulligan/mulligan/errorpolicy"
)

// Catch calls f, and then escaped if f did not return. After a panic Catch
// returns. After runtime.Goexit the goroutine still ends, so escaped must leave
// nothing for the caller to finish.
func Catch(f func(), escaped func(*errorpolicy.PanicError)) {
	returned := false
	defer func() {
		if !returned {
			escaped(&errorpolicy.PanicError{Value: recover(), Stack: debug.Stack()})
		}
	}()
	f()
	returned = true
}
