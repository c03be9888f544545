package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/mulligan/mulligan/bench/trial"
)

//go:embed jvm
var jvmFiles embed.FS

// A jvm runs one Java peer's trials of one scenario, and so stays warm.
type jvm struct {
	cmd    *exec.Cmd
	in     io.Writer
	out    *json.Decoder
	stderr bytes.Buffer
}

// buildJava returns the class path of a folder of jvm. It downloads and
// compiles once for each version of the files.
func buildJava(ctx context.Context, folder string) (string, error) {
	for _, tool := range []string{"java", "javac", "mvn"} {
		if _, err := exec.LookPath(tool); err != nil {
			return "", skipError("it needs a JDK and Maven, and " + tool + " is missing")
		}
	}
	cache := os.Getenv("MULLIGAN_CACHE")
	if cache == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(user, "mulligan")
	}

	// step writes the files to a folder named by their contents, and runs a command there.
	step := func(files []string, command ...string) (string, error) {
		texts, sum := make([][]byte, len(files)), sha256.New()
		for i, name := range files {
			texts[i], _ = jvmFiles.ReadFile("jvm/" + name) // embedded
			sum.Write(texts[i])
		}
		dir := filepath.Join(cache, "bench", fmt.Sprintf("%s-%.6x", folder, sum.Sum(nil)))
		done := filepath.Join(dir, "done")
		if _, err := os.Stat(done); err == nil {
			return dir, nil
		}
		err := os.MkdirAll(dir, 0o755)
		for i, name := range files {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, filepath.Base(name)), texts[i], 0o644))
		}
		if err != nil {
			return "", err
		}
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %.2000s", command[0], err, out)
		}
		return dir, os.WriteFile(done, nil, 0o644)
	}

	jars, err := step([]string{folder + "/pom.xml"}, "mvn", "-B", "-q", "-DincludeScope=runtime", "-DoutputDirectory=.",
		"org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies")
	if err != nil {
		return "", err
	}
	jars = filepath.Join(jars, "*")
	classes, err := step([]string{"Trial.java", folder + "/Peer.java"}, "javac", "-proc:none", "-cp", jars, "Trial.java", "Peer.java")
	return classes + string(os.PathListSeparator) + jars, err
}

func startJVM(ctx context.Context, folder string) (*jvm, error) {
	classPath, err := buildJava(ctx, folder)
	if err != nil {
		return nil, err
	}
	j := &jvm{cmd: exec.CommandContext(ctx, "java", "-XX:+UseParallelGC", "-Xms1g", "-cp", classPath, "Peer")}
	j.cmd.Stderr = &j.stderr
	if j.in, err = j.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := j.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	j.out = json.NewDecoder(out)
	return j, j.cmd.Start()
}

func (j *jvm) run(ctx context.Context, s *trial.Spec) (result trial.Result, err error) {
	defer context.AfterFunc(ctx, func() { _ = j.cmd.Process.Kill() })()
	fmt.Fprintf(j.in, "brokers=%s group=%s topic=%s moved=%s partitions=%d messages=%d concurrency=%d failPercent=%d sleepMillis=%d pilotMillis=%d\n",
		strings.Join(s.Brokers, ","), s.Group, s.Topic, s.Moved, s.Partitions, s.Messages(),
		s.Concurrency, s.FailPercent, s.Sleep.Milliseconds(), s.Pilot.Milliseconds())
	if err := j.out.Decode(&result); err != nil {
		j.stop()
		return result, fmt.Errorf("%w: %.2000s", errors.Join(err, ctx.Err()), &j.stderr)
	}
	if s.Pilot == 0 && result.Messages != s.Messages() {
		return result, fmt.Errorf("it settled %d messages, not %d", result.Messages, s.Messages())
	}
	return result, nil
}

// stop may be called twice, and on nil.
func (j *jvm) stop() {
	if j != nil {
		_ = j.cmd.Process.Kill()
		_ = j.cmd.Wait() // it reports the kill
	}
}
