package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/pprof"

	"github.com/mulligan/mulligan/bench/trial"
)

// specVariable holds a child's trial.Spec.
const specVariable = "MULLIGAN_BENCH_TRIAL"

// beChild runs a trial and exits, if this process was started for one. Its
// stderr is discarded, so errors and crashes go to stdout.
func beChild() {
	runIfAsked(specVariable, runTrial)
	runIfAsked(timedVariable, runTimed)
	runIfAsked(bareVariable, runBare)
}

func runIfAsked(variable string, run func(text string) error) {
	text, ok := os.LookupEnv(variable)
	if !ok {
		return
	}
	if err := run(text); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runTrial(text string) error {
	if err := debug.SetCrashOutput(os.Stdout, debug.CrashOptions{}); err != nil {
		return err
	}
	var spec trial.Spec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return err
	}
	if spec.Profile != "" {
		file, err := os.Create(spec.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	result, err := trial.Run(spec, contenders[spec.Peer].run)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

// runChild runs spec in a new process, with the collector's default settings.
func runChild(ctx context.Context, spec *trial.Spec) (result trial.Result, err error) {
	self, err := os.Executable()
	if err != nil {
		return result, err
	}
	text, err := json.Marshal(spec)
	if err != nil {
		return result, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), "GOGC="+gcPercent(spec), "GOMEMLIMIT=off", specVariable+"="+string(text))
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &result)
	}
	if err != nil {
		return result, fmt.Errorf("%w: %.2000s", errors.Join(err, ctx.Err()), out)
	}
	return result, nil
}

// gcPercent is Go's default for Mulligan, and for the others what did best of
// 100, 200 and 400.
func gcPercent(spec *trial.Spec) string {
	if spec.Peer != mulligan && spec.FailPercent == 100 {
		return "400"
	}
	return "100"
}
