package integration_test

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// programs holds what program has built. Only solo tests use it.
var programs string

func removePrograms() { os.RemoveAll(programs) }

// program builds a main package once, without the race detector, which would
// multiply its memory.
func program(t *testing.T, pkg string) string {
	t.Helper()
	if programs == "" {
		var err error
		programs, err = os.MkdirTemp("", "mulligan-test") //nolint:usetesting // it outlives the test
		require.NoError(t, err)
	}
	file := filepath.Join(programs, path.Base(pkg))
	if _, err := os.Stat(file); err != nil {
		out, err := exec.Command("go", "build", "-o", file, pkg).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return file
}

// process is a running ./worker.
type process struct {
	t       *testing.T
	cmd     *exec.Cmd
	log     *logBook
	journal string
	done    chan struct{}
	err     error
}

// spawn starts a worker in the scene's group, with flags of its own. The scene
// must be solo.
func (s *scene) spawn(topic string, flags ...string) *process {
	s.t.Helper()
	return s.spawnProgram(program(s.t, "./worker"), topic, flags...)
}

func (s *scene) spawnProgram(built, topic string, flags ...string) *process {
	s.t.Helper()
	p := &process{t: s.t, log: newLogBook(s.t), journal: filepath.Join(s.t.TempDir(), "journal"), done: make(chan struct{})}
	require.NoError(s.t, os.WriteFile(p.journal, nil, 0o600))
	p.cmd = exec.CommandContext(s.t.Context(), built, append([]string{
		"-brokers", strings.Join(s.kafka.Brokers, ","), "-group", s.group, "-topic", topic, "-journal", p.journal,
	}, flags...)...)
	p.cmd.Stderr = p.log
	require.NoError(s.t, p.cmd.Start())
	go func() {
		defer close(p.done)
		p.err = p.cmd.Wait()
	}()
	s.t.Cleanup(func() { <-p.done })
	return p
}

// signal sends sig, and returns the error of the process's exit.
func (p *process) signal(sig os.Signal) error {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(sig), "the process had ended by itself")
	receive(p.t, p.done, "the process to exit")
	return p.err
}

func (p *process) kill() {
	p.t.Helper()
	require.ErrorContains(p.t, p.signal(os.Kill), "killed")
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// handled returns the values that the process has handled so far.
func (p *process) handled() []string {
	p.t.Helper()
	journal, err := os.ReadFile(p.journal)
	require.NoError(p.t, err)
	lines := strings.Split(string(journal), "\n")
	return lines[:len(lines)-1] // the last is empty, or unfinished
}

func (p *process) awaitHandled(n int) {
	p.t.Helper()
	await(p.t, func() error {
		got := len(p.handled())
		return unless(got >= n, "the process has handled %d, want %d", got, n)
	})
}
