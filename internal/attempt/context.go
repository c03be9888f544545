package attempt

import (
	"context"
	"errors"
	"fmt"
)

// ContextError returns why ctx ended, as an error that matches both ctx.Err() and
// context.Cause(ctx).
func ContextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
