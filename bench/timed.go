package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/mulligan/mulligan/bench/peer"
)

const (
	timedVariable = "MULLIGAN_BENCH_TIMED" // holds a command line to time
	bareVariable  = "MULLIGAN_BENCH_BARE"  // holds a peer.Bare to run
)

// timing is a process from its start to its exit.
type timing struct {
	Elapsed, CPU time.Duration
	Resident     int64 // bytes at the peak
	Output       string
}

// timeCommand has a new, small process start the command: Linux counts the memory
// of whoever starts a process into that process's peak.
func timeCommand(ctx context.Context, argv []string, env ...string) (t timing, err error) {
	self, err := os.Executable()
	if err != nil {
		return t, err
	}
	text, _ := json.Marshal(argv) // strings cannot fail
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(append(os.Environ(), env...), timedVariable+"="+string(text))
	out, err := cmd.Output()
	if err != nil {
		return t, fmt.Errorf("%w: %.2000s", errors.Join(err, ctx.Err()), out)
	}
	return t, json.Unmarshal(out, &t)
}

func runTimed(text string) error {
	var argv []string
	if err := errors.Join(json.Unmarshal([]byte(text), &argv), os.Unsetenv(timedVariable)); err != nil {
		return err
	}
	cmd, began := exec.Command(argv[0], argv[1:]...), time.Now()
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	ended := cmd.ProcessState
	t := timing{time.Since(began), ended.UserTime() + ended.SystemTime(), ended.SysUsage().(*syscall.Rusage).Maxrss, string(out)}
	if runtime.GOOS != "darwin" {
		t.Resident *= 1024
	}
	return json.NewEncoder(os.Stdout).Encode(t)
}

func timeBare(ctx context.Context, b peer.Bare) (timing, error) {
	self, err := os.Executable()
	if err != nil {
		return timing{}, err
	}
	text, _ := json.Marshal(b) // no field of it can fail
	return timeCommand(ctx, []string{self}, bareVariable+"="+string(text))
}

func runBare(text string) error {
	var b peer.Bare
	if err := json.Unmarshal([]byte(text), &b); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	return b.Run(ctx)
}
