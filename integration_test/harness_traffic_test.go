package integration_test

import (
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
)

// traffic writes up to 500 serials a second until stop is called, which returns
// how many there were.
func (s *scene) traffic(topic string, keys, partitions int) (stop func() int) {
	const burst, interval = 10, 20 * time.Millisecond
	stopped, total := make(chan struct{}), 0
	var writing sync.WaitGroup
	writing.Go(func() {
		for pace := time.Tick(interval); ; total += burst {
			select {
			case <-stopped:
				return
			case <-s.t.Context().Done():
				return
			case <-pace:
			}
			records := serials(total, total+burst, keys, partitions)
			for _, r := range records {
				r.Topic = topic
			}
			if err := s.client.ProduceSync(s.t.Context(), records...).FirstErr(); s.t.Context().Err() == nil {
				assert.NoError(s.t, err)
			}
		}
	})
	s.t.Cleanup(writing.Wait)
	return func() int {
		close(stopped)
		writing.Wait()
		return total
	}
}
