// Package docs checks the manual against the code.
package docs

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`)

	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// files returns the text of the project's files with this ending, by path.
func files(t *testing.T, ending string) map[string]string {
	found := make(map[string]string)
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ending) {
			return err
		}
		text, err := os.ReadFile(path)
		found[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestEveryGoBlockIsAnExcerptOfCodeThatCompiles(t *testing.T) {
	var sources []string
	for _, source := range files(t, ".go") {
		sources = append(sources, squeeze(source))
	}
	blocks := 0
	for path, page := range files(t, ".md") {
		for _, match := range goBlock.FindAllStringSubmatch(page, -1) {
			blocks++
			block := squeeze(match[1])
			assert.True(t, slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, block) }),
				"%s has code that is in no Go file:\n%s", path, match[1])
		}
	}
	assert.Positive(t, blocks)
}

// anchors returns those that GitHub makes of a page's headings.
func anchors(page string) (found []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		found = append(found, "#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return found
}

func TestEveryLinkLeadsToAFileAndItsHeading(t *testing.T) {
	pages := files(t, ".md")
	for path, page := range pages {
		for _, match := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(page, ""), -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, path) && match[2] != "" {
				assert.Contains(t, anchors(pages[target]), match[2], "%s links to %s", path, target)
			}
		}
	}
}

func TestTheReadmesProgramLinksNoTestOrCommandLineCode(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../examples/orders").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "segmentio/kafka-go")
	for _, unwanted := range []string{"testify", "franz-go", "cobra", "testcontainers", "opentelemetry", "net/http\n", "testing\n"} {
		assert.NotContains(t, string(out), unwanted)
	}
}
