package compat_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// call is one call of a worker's handler.
type call struct {
	Route, Topic, Key, Value, Tenant, Identity string

	Attempt int
	Time    time.Time
	Handled bool
}

// worker is a running ./worker.
type worker struct {
	*service
	group  string
	cmd    *exec.Cmd
	output string // the file of its calls
	log    string // the file of its log
	exited chan struct{}
}

// start runs a worker in the service's group.
func (s *service) start(v version, flags ...string) *worker {
	s.t.Helper()
	return s.startIn(s.group, v, flags...)
}

func (s *service) startIn(group string, v version, flags ...string) *worker {
	s.t.Helper()
	output, log := s.createFile(), s.createFile()
	w := &worker{service: s, group: group, output: output.Name(), log: log.Name(), exited: make(chan struct{})}
	w.cmd = exec.CommandContext(s.t.Context(), v.program("worker"), append([]string{"-brokers", brokers, "-name", s.name, "-group", group}, flags...)...)
	w.cmd.Stdout, w.cmd.Stderr = output, log
	require.NoError(s.t, w.cmd.Start())
	go func() {
		defer close(w.exited)
		_ = w.cmd.Wait() // exitCode tells the result
	}()
	s.t.Cleanup(func() {
		if <-w.exited; s.t.Failed() {
			s.t.Logf("the %s worker of %s with %q logged:\n%s", v, group, flags, readFile(s.t, w.log))
		}
	})
	return w
}

func (s *service) createFile() *os.File {
	s.t.Helper()
	file, err := os.CreateTemp(s.t.TempDir(), "")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { file.Close() })
	return file
}

func readFile(t require.TestingT, name string) string {
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

// calls returns the calls so far.
func (w *worker) calls(t require.TestingT) []call {
	return decodeLines[call](t, readFile(t, w.output))
}

// decodeLines reads one JSON value from each line that is complete.
func decodeLines[T any](t require.TestingT, text string) (values []T) {
	for line := range strings.Lines(text[:strings.LastIndexByte(text, '\n')+1]) {
		var value T
		require.NoError(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

// awaitOrExit repeats check until it passes or the worker has ended, and reports
// whether it passed.
func (w *worker) awaitOrExit(check func(c *assert.CollectT)) (passed bool) {
	w.t.Helper()
	w.await(func(c *assert.CollectT) {
		select {
		case <-w.exited:
			passed = false
		default:
			passed = true
			check(c)
		}
	})
	return passed
}

func (w *worker) awaitCalls(least int) {
	w.t.Helper()
	require.True(w.t, w.awaitOrExit(func(c *assert.CollectT) {
		assert.GreaterOrEqual(c, len(w.calls(c)), least, "calls")
	}), "the worker ended by itself")
}

func (w *worker) exitCode() int {
	w.t.Helper()
	select {
	case <-w.exited:
	case <-time.After(patience):
		w.t.Fatalf("the worker still runs after %v", patience)
	}
	return w.cmd.ProcessState.ExitCode()
}

// stop ends the worker cleanly, and returns its calls.
func (w *worker) stop() []call {
	w.t.Helper()
	require.NoError(w.t, w.cmd.Process.Signal(syscall.SIGTERM), "the worker had ended by itself")
	require.Zero(w.t, w.exitCode(), "the worker's exit code")
	return w.calls(w.t)
}

// finish stops the worker once its group has committed all that it reads, and
// returns its calls.
func (w *worker) finish() []call {
	w.t.Helper()
	w.awaitOrExit(func(c *assert.CollectT) {
		// The commits are read first: a copy is written before its source is committed.
		commits, err := w.admin.FetchOffsets(w.t.Context(), w.group)
		require.NoError(c, err)
		for _, topic := range []string{w.orders, w.refunds, w.retry} {
			commit, _ := commits.Lookup(topic, 0)
			assert.Equal(c, w.size(c, topic), commit.At, "the commit in %s", topic)
		}
	})
	return w.stop()
}

// awaitCrash waits for a -crash value to end the worker, and returns its calls. It
// takes the worker out of its group, so that the next need not wait for a timeout.
func (w *worker) awaitCrash() []call {
	w.t.Helper()
	require.Equal(w.t, 3, w.exitCode(), "the worker's exit code")
	groups, err := w.admin.DescribeGroups(w.t.Context(), w.group)
	require.NoError(w.t, err)
	leave := kmsg.LeaveGroupRequest{Group: w.group}
	for _, member := range groups[w.group].Members {
		leave.Members = append(leave.Members, kmsg.LeaveGroupRequestMember{MemberID: member.MemberID})
	}
	left, err := leave.RequestWith(w.t.Context(), w.client)
	require.NoError(w.t, err)
	require.NoError(w.t, kerr.ErrorForCode(left.ErrorCode))
	return w.calls(w.t)
}

// handled returns the values of the calls that succeeded.
func handled(calls []call) (values []string) {
	for _, c := range calls {
		if c.Handled {
			values = append(values, c.Value)
		}
	}
	return values
}

// callsOf returns the calls for the message with this identity.
func callsOf(calls []call, identity string) (found []call) {
	for _, c := range calls {
		if c.Identity == identity {
			found = append(found, c)
		}
	}
	return found
}
