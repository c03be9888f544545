package integration_test

import (
	"bytes"
	"os"
	"strconv"
	"syscall"

	"github.com/stretchr/testify/require"
)

// keyWorker is a running ./keyworker.
type keyWorker struct{ *process }

// spawnKeyWorker starts the program in the scene's group. A test that runs
// beside others builds it before it calls newScene.
func (s *scene) spawnKeyWorker(built, topic string, flags ...string) keyWorker {
	s.t.Helper()
	return keyWorker{s.spawnProgram(built, topic, flags...)}
}

func (w keyWorker) stop() {
	w.t.Helper()
	require.NoError(w.t, w.signal(syscall.SIGTERM))
}

func (w keyWorker) text() []byte {
	w.t.Helper()
	text, err := os.ReadFile(w.journal)
	require.NoError(w.t, err)
	return text
}

// count returns how many messages it has handled so far.
func (w keyWorker) count() int {
	w.t.Helper()
	text := w.text()
	return (len(text) - bytes.Count(text, []byte("-"))/7*8) / 8
}

// intervals returns the numbers that it has handled, cut at each commit.
func (w keyWorker) intervals() [][]int {
	w.t.Helper()
	intervals := [][]int{nil}
	for _, line := range w.handled() {
		if n, err := strconv.Atoi(line); err != nil {
			intervals = append(intervals, nil)
		} else {
			intervals[len(intervals)-1] = append(intervals[len(intervals)-1], n)
		}
	}
	return intervals
}

// numbers returns what the workers have handled, one after another.
func numbers(workers ...keyWorker) (all []int) {
	for _, w := range workers {
		for _, interval := range w.intervals() {
			all = append(all, interval...)
		}
	}
	return all
}
