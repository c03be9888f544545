package planted

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

var planting = flag.Bool("plant", false, "build and test with each fault, which takes minutes")

func TestEveryPlantStillApplies(t *testing.T) {
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) { p.apply(t) })
	}
}

func TestEveryPlantIsCaught(t *testing.T) {
	if !*planting {
		t.Skip("needs -plant")
	}
	sound := make(map[string]bool)
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			if !sound[p.checks] {
				output, err := goTest(t, p.checks)
				require.NoError(t, err, "%s fails with no fault planted:\n%s", p.checks, output)
				sound[p.checks] = true
			}
			output, err := goTest(t, p.checks, "-overlay", overlay(t, p.apply(t)))
			require.Error(t, err, "the tests of %s pass with this fault", p.checks)
			check := catcher(output)
			require.NotEmpty(t, check, "no check failed; the plant may not build, or may crash or hang the tests:\n%s", output)
			fmt.Printf("caught: %-60s %s, %s\n", p.name, p.checks, check)
		})
	}
}

// apply returns the faulty sources by path.
func (p plant) apply(t *testing.T) map[string]string {
	t.Helper()
	sources := make(map[string]string)
	for _, e := range p.edits {
		path, err := filepath.Abs(filepath.Join(root, e.file))
		require.NoError(t, err)
		if sources[path] == "" {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[path] = string(source)
		}
		require.Equal(t, 1, strings.Count(sources[path], e.sound), "%s must have %q once; bring the plant up to date", e.file, e.sound)
		sources[path] = strings.Replace(sources[path], e.sound, e.faulty, 1)
	}
	return sources
}

// overlay returns the file that has the go command build with these sources.
func overlay(t *testing.T, sources map[string]string) string {
	t.Helper()
	dir, replace := t.TempDir(), make(map[string]string)
	for path, source := range sources {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		require.NoError(t, os.WriteFile(replace[path], []byte(source), 0o600))
	}
	text, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	require.NoError(t, err)
	path := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func goTest(t *testing.T, pkg string, flags ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"test", "-failfast", "-vet=off", "-timeout=5m"}, flags, []string{pkg})...)
	cmd.Dir = root
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var (
	brokenRule = regexp.MustCompile(`seed (\d+): broken (rule "\w+")`)
	failedTest = regexp.MustCompile(`--- FAIL: (\S+)`)
)

// catcher names the check that failed, or returns "".
func catcher(output string) string {
	if m := brokenRule.FindStringSubmatch(output); m != nil {
		return m[2] + " at seed " + m[1]
	}
	if all := failedTest.FindAllStringSubmatch(output, -1); all != nil {
		return all[len(all)-1][1]
	}
	return ""
}
