package amqp_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/amqp"
)

func TestTheExampleTakesItsOrderToTheDeadLetters(t *testing.T) {
	s := parallel(t)
	binary := filepath.Join(t.TempDir(), "rabbitmq")
	built, err := exec.Command("go", "build", "-o", binary, "../../examples/rabbitmq").CombinedOutput()
	require.NoError(t, err, "%s", built)
	s.junk = []string{"orders", "orders.retry", "orders.retry.wait.1s", "orders.retry.wait.4s", "orders.dlq"}
	for _, queue := range s.junk { // which a trial by hand may have left
		s.remove(queue)
	}

	var out strings.Builder
	example := exec.CommandContext(t.Context(), binary, s.url)
	example.Stdout = &out
	require.NoError(t, example.Start())
	b := s.broker(amqp.Config{})
	s.await("the dead-letter queue", func() bool {
		has, err := b.HasTopic(t.Context(), "orders.dlq")
		return has && err == nil
	})
	s.holds("orders.dlq", 1)
	require.NoError(t, example.Process.Signal(os.Interrupt))
	require.NoError(t, example.Wait())

	assert.Equal(t, "attempt 1 at order 1, read from orders\nattempt 2 at order 1, read from orders\nattempt 3 at order 1, read from orders.retry\n", out.String())
	assert.Equal(t, "order 1", string(s.take("orders.dlq")[0].Body))
	s.emptied("orders")
	s.emptied("orders.retry")
}
