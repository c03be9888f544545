// Command campaignworker is the consumer of the fault campaign. It records all
// that it does, for package history to check.
package main

import (
	"flag"

	"github.com/mulligan/mulligan/integration_test/internal/launch"
	"github.com/mulligan/mulligan/integration_test/internal/workload"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

var (
	historyFile = flag.String("history", "", "the file to create for the history")
	order       = flag.String("order", "key", "partition, key or none")
)

func main() {
	launch.Main(func(s *launch.Setup) error {
		log, err := history.Create(*historyFile)
		if err != nil {
			return err
		}
		recorder, c := record.New(log, s.Name), &s.Config
		s.Broker, c.Observer = recorder.Broker(s.Broker), recorder.Observe
		c.Handler, c.OnError = recorder.Handler(0, workload.Handle), workload.TopicsOf(c.Topics[0]).Chain()
		c.Order, c.Concurrency = launch.Orders[*order], workload.Concurrency
		return nil
	})
}
