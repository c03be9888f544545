package main

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

// served is a command that serves a console until the test ends.
type served struct {
	t           *testing.T
	site, token string

	mu     sync.Mutex
	output strings.Builder
}

func (s *served) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.Write(p)
}

func (s *served) printed() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.String()
}

func startServing(t *testing.T, args ...string) *served {
	t.Helper()
	s, root := &served{t: t}, rootCommand()
	root.SetArgs(append(args, "--listen", "0"))
	root.SetOut(s)
	root.SetErr(s)
	ctx, interrupt := context.WithCancel(context.WithoutCancel(t.Context()))
	ended := make(chan error)
	go func() { ended <- runRoot(ctx, root) }()
	t.Cleanup(func() {
		interrupt()
		assert.NoError(t, <-ended)
	})
	s.site = s.await(`http://127\.0\.0\.1:\d+/`, s.printed)[0]
	return s
}

func (s *served) await(pattern string, text func() string) (match []string) {
	s.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); match == nil; time.Sleep(20 * time.Millisecond) {
		last := text()
		match = regexp.MustCompile(pattern).FindStringSubmatch(last)
		require.True(s.t, match != nil || time.Now().Before(deadline), "no %s in %s", pattern, last)
	}
	return match
}

func (s *served) ask(method, query string, form url.Values) (status int, page string) {
	s.t.Helper()
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.site+query, strings.NewReader(form.Encode()))
	require.NoError(s.t, err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("Authorization", "Bearer "+s.token)
	answer, err := http.DefaultClient.Do(r)
	require.NoError(s.t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(s.t, err)
	return answer.StatusCode, string(body)
}

func (s *served) shows(query, pattern string) {
	s.t.Helper()
	s.await(pattern, func() string {
		_, page := s.ask(http.MethodGet, query, nil)
		return page
	})
}

func TestTheConsoleTakesItsTokenAndNeverPrintsIt(t *testing.T) {
	const token = "a-token-for-the-tests"
	embedded, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders.dlq"))
	require.NoError(t, err)
	t.Cleanup(embedded.Close)
	t.Setenv(consoleTokenVariable, token+"\n")
	s := startServing(t, "console", "--brokers", embedded.ListenAddrs()[0], "--topic", "orders.dlq", "--read-only")

	status, _ := s.ask(http.MethodGet, "", nil)
	assert.Equal(t, http.StatusUnauthorized, status)
	s.token = token
	s.shows("", "All clear")
	s.shows("a/proxys/prefix/", "All clear")
	_, page := s.ask(http.MethodPost, "", url.Values{"do": {"dismiss"}, "scope": {"filter"}})
	assert.Contains(t, page, "this console is read-only")
	assert.NotContains(t, s.printed(), token)
}

func TestAMistakenConsoleIsNotServed(t *testing.T) {
	t.Setenv(consoleTokenVariable, "")
	for want, flags := range map[string][]string{
		"so it needs a token": {"--listen", ":0"},
		"takes host:port":     {"--listen", "127.0.0.1"},
		"fewer than 16":       {"--listen", "0", "--token-file", saved(t, "short")},
		"is empty":            {"--listen", "0", "--token-file", saved(t, "\n")},
	} {
		stdout, stderr, err := execute(t, append([]string{"demo", "--console"}, flags...)...)
		require.Error(t, err)
		assert.Contains(t, stderr, want)
		assert.NotContains(t, stdout, "http://")
	}
	_, _, err := execute(t, "demo", "--read-only")
	assert.ErrorContains(t, err, "are for --console")
}

func TestTheDemosConsumerHandlesARedrive(t *testing.T) {
	t.Setenv(consoleTokenVariable, "")
	s := startServing(t, "demo", "--console")
	s.shows("", "index out of range")
	s.shows("?error=gateway", "timed out")

	_, page := s.ask(http.MethodPost, "", url.Values{"do": {"redrive"}, "scope": {"filter"}, "error": {"gateway"}})
	id := s.await(`name="action" value="(\w+)"`, func() string { return page })[1]
	s.shows("?action="+id, `id="confirm"`)
	s.ask(http.MethodPost, "", url.Values{"do": {"run"}, "action": {id}})

	s.await(`charged order-\d+ after its redrive`, s.printed)
}
