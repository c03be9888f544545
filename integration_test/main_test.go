// These tests run consumers on a broker that speaks Kafka's protocol, and check
// the outcome with franz-go, which shares no connection or group code with them.
//
// The cluster is the one at MULLIGAN_KAFKA_BROKERS, else a container if Docker
// answers, else the embedded broker; MULLIGAN_KAFKA_BROKERS=embedded asks for
// that one. A test that needs more than the cluster offers is skipped.
// MULLIGAN_TEST_ALL=1 adds the slow tests and turns every skip into a failure:
//
//	eval "$(scripts/kafka.sh start --nodes 3)"
//	MULLIGAN_TEST_ALL=1 go test ./integration_test
//
// To write a test, begin with newScene. The harness_ files hold what it offers:
// topics and records, members, a call recorder, a proxy, nodes and processes.
package integration_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// cluster is shared by all tests, each with topics and groups of its own.
var cluster struct {
	brokers  []string
	embedded *kfake.Cluster // nil on real Kafka
}

var runAll = os.Getenv("MULLIGAN_TEST_ALL") != ""

func TestMain(m *testing.M) {
	// The tests mostly wait, so the number of cores is too low a default.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	stop, err := findCluster()
	if err != nil {
		fmt.Fprintln(os.Stderr, "no cluster to test on:", err)
		os.Exit(1)
	}
	defer stop()
	defer removePrograms()
	m.Run()
}

func findCluster() (stop func(), err error) {
	switch brokers := os.Getenv("MULLIGAN_KAFKA_BROKERS"); {
	case brokers != "" && brokers != "embedded":
		fmt.Println("Testing on Kafka at", brokers)
		cluster.brokers = strings.Split(brokers, ",")
		return func() {}, nil
	case brokers == "" && dockerAnswers():
		fmt.Println("Testing on a container of", kafkaImage)
		cluster.brokers, stop, err = startContainer()
		return stop, err
	case runAll:
		return nil, fmt.Errorf("MULLIGAN_TEST_ALL needs real Kafka, and MULLIGAN_KAFKA_BROKERS is %q", brokers)
	}
	fmt.Println("Testing on the embedded broker, not on real Kafka: set MULLIGAN_KAFKA_BROKERS or start Docker for that")
	if cluster.embedded, err = kfake.NewCluster(kfake.NumBrokers(3)); err != nil {
		return nil, err
	}
	cluster.brokers = cluster.embedded.ListenAddrs()
	return cluster.embedded.Close, nil
}

// needs skips the test unless ok, or fails it where nothing may be skipped.
func needs(t *testing.T, ok bool, what string) {
	t.Helper()
	switch {
	case ok:
	case runAll:
		t.Fatal("needs", what)
	default:
		t.Skip("needs", what)
	}
}

// slow marks a test that kills processes, churns a group or waits a long time.
func slow(t *testing.T) {
	t.Helper()
	needs(t, runAll, "MULLIGAN_TEST_ALL=1")
}

// scripted returns a variable that scripts/kafka.sh sets, for a test that relies
// on that cluster's listeners or settings.
func scripted(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv("MULLIGAN_KAFKA_" + name)
	needs(t, value != "" && cluster.embedded == nil, "a cluster from scripts/kafka.sh")
	return value
}

// patience bounds every wait. It only decides how soon a broken test fails.
const patience = time.Minute

// await polls until check returns nil, and fails with its last error.
func await(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(pause)
	}
}

// unless is the error of a check for await that does not hold yet.
func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// receive returns the next value of c, or fails the test.
func receive[T any](t *testing.T, c <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatalf("after %v: still waiting for %s", patience, what)
		panic("unreachable")
	}
}
