package consumer

// Pause starts no further call until Resume. Running calls and queued writes
// finish, and the consumer keeps its partitions. A pause lasts through
// rebalances, and may begin before Run.
func (c *Consumer) Pause() { c.valve.SetPaused(true) }

// Resume ends a Pause, and the wait that an [errorpolicy.Throttled] error set.
func (c *Consumer) Resume() { c.valve.SetPaused(false) }
