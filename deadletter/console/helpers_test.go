package console_test

import (
	"context"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console"
)

const (
	dead  = "orders.dlq"
	token = "a-token-for-the-tests"
)

// log is a memory broker whose dead-letter topic can be slow, away, trimmed or
// made anew.
type log struct {
	*memory.Broker
	calls, read, scanning, mostScanning atomic.Int64

	mu      sync.Mutex
	letters *memory.Broker
	start   int64
	away    bool
	delay   time.Duration // for each 1,000 records
}

func (l *log) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *log) Spans(ctx context.Context, topic string) ([]broker.Span, error) {
	l.calls.Add(1)
	l.mu.Lock()
	letters, start, away := l.letters, l.start, l.away
	l.mu.Unlock()
	if away {
		<-ctx.Done()
		return nil, ctx.Err()
	} else if topic != dead {
		return l.Broker.Spans(ctx, topic)
	}
	spans, err := letters.Spans(ctx, topic)
	for i := range spans {
		spans[i].Start = start
	}
	return spans, err
}

func (l *log) Read(ctx context.Context, topic string, spans []broker.Span, each func(*broker.Message) error) error {
	if topic != dead {
		return l.Broker.Read(ctx, topic, spans, each)
	}
	l.mu.Lock()
	letters, delay := l.letters, l.delay
	l.mostScanning.Store(max(l.mostScanning.Load(), l.scanning.Add(1)))
	l.mu.Unlock()
	defer l.scanning.Add(-1)
	n := 0
	return letters.Read(ctx, topic, spans, func(m *broker.Message) error {
		if n++; n%1000 == 0 {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
			}
		}
		l.read.Add(1)
		return each(m)
	})
}

// site is a console, and a visitor on the same machine.
type site struct {
	*console.Console
	*log
	t     *testing.T
	added int
}

func newSite(t *testing.T, cfg console.Config, b *memory.Broker) *site {
	t.Helper()
	s := &site{t: t, log: &log{Broker: b, letters: b}}
	b.CreateTopic("orders", 1)
	var err error
	cfg.Topic, err = deadletter.New(s.log, deadletter.Config{Topic: dead})
	require.NoError(t, err)
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	s.Console, err = console.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// inBubble runs a test in virtual time, and fails it if a goroutine outlives Close.
func inBubble(t *testing.T, cfg console.Config, test func(*testing.T, *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newSite(t, cfg, memory.New())) })
}

func letter(key, value, reason string) broker.Message {
	return broker.Message{Key: []byte(key), Value: []byte(value), Headers: broker.Headers{
		{Key: broker.HeaderFailureReason, Value: []byte(reason)},
		{Key: broker.HeaderSourceTopic, Value: []byte("orders")},
		{Key: broker.HeaderSourceGroup, Value: []byte("billing")},
	}}
}

// add appends letters with the keys key-0, key-1 and so on.
func (s *site) add(n int, reason string) {
	for range n {
		s.letters.Append(dead, letter(fmt.Sprint("key-", s.added), "{}", fmt.Sprint(reason, " ", s.added)))
		s.added++
	}
}

type page struct {
	*httptest.ResponseRecorder
	link, html string
	text       string // as a reader sees it
}

var tag = regexp.MustCompile(`<[^>]*>`)

func (s *site) do(method, link, form string, changes ...func(*http.Request)) page {
	r := httptest.NewRequest(method, "http://localhost:8642/admin/dlq"+link, strings.NewReader(form))
	r.RemoteAddr = "127.0.0.1:50000"
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, change := range changes {
		change(r)
	}
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	text := strings.Join(strings.Fields(tag.ReplaceAllString(w.Body.String(), " ")), " ")
	return page{w, link, w.Body.String(), html.UnescapeString(text)}
}

func (s *site) get(link string, changes ...func(*http.Request)) page {
	return s.do(http.MethodGet, link, "", changes...)
}

// later gets a page as its script would, two seconds on.
func (s *site) later(link string) page {
	time.Sleep(2 * time.Second)
	return s.get(link)
}

// post follows a redirect.
func (s *site) post(form string, changes ...func(*http.Request)) page {
	p := s.do(http.MethodPost, "?", form, changes...)
	if p.Code == http.StatusSeeOther {
		return s.get(p.Header().Get("Location"), changes...)
	}
	return p
}

// press presses a button on an action's page.
func (s *site) press(action page, form string, changes ...func(*http.Request)) page {
	require.Contains(s.t, action.link, "?action=", action.text)
	return s.post(action.link[1:]+"&"+form, changes...)
}

// href returns the target of the first link with an id that matches.
func (s *site) href(p page, id string) string {
	found := regexp.MustCompile(`<a id="` + id + `"[^>]* href="([^"]*)"`).FindStringSubmatch(p.html)
	require.NotNil(s.t, found, "no link %s in %s", id, p.text)
	return html.UnescapeString(found[1])
}

func (s *site) sent(topic string) (keys []string) {
	for _, m := range s.Messages(topic) {
		keys = append(keys, string(m.Key))
	}
	return keys
}

func header(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

func host(name string) func(*http.Request) { return func(r *http.Request) { r.Host = name } }

func fromAfar(r *http.Request) { r.RemoteAddr = "192.0.2.7:50000" }

func field(name, value string) string { return url.Values{name: {value}}.Encode() }
