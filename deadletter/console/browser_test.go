package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter/console"
)

type browser struct {
	t   *testing.T
	ctx context.Context

	mu         sync.Mutex
	complaints []string // of the policy, and of scripts
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	var path string
	for _, name := range []string{"chromium", "google-chrome", "chromium-browser"} {
		if path, _ = exec.LookPath(name); path != "" {
			break
		}
	}
	if path == "" {
		require.NotEqual(t, "1", os.Getenv("MULLIGAN_TEST_ALL"), "Chromium is not on the PATH")
		t.Skip("Chromium is not on the PATH")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	// Its sandbox does not start as root, and it sees only the test's own pages.
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.WindowSize(1280, 900))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b, messages := &browser{t: t, ctx: ctx}, chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			// The page that asks for the token has the status 401.
			if (m.IsException() || m.Type == "error" || m.Type == "warning") && !strings.Contains(m.Text, "status of 401") {
				b.mu.Lock()
				b.complaints = append(b.complaints, m.Text)
				b.mu.Unlock()
			}
		}
	}()
	return b
}

func (b *browser) complained() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.complaints)
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

// until tries again through navigations and live updates.
func (b *browser) until(script string) {
	b.t.Helper()
	require.Eventually(b.t, func() bool {
		ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState == "complete" && Boolean(`+script+`)`))
		return ok && err == nil
	}, 30*time.Second, 50*time.Millisecond, script)
}

func find(selector, text string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.innerText.includes(%q))`, selector, text)
}

func (b *browser) sees(selector, text string) {
	b.t.Helper()
	b.until(find(selector, text))
}

func (b *browser) click(selector, text string) {
	b.t.Helper()
	b.until(`[` + find(selector, text) + `].some(e => e && (e.click(), true))`)
}

func TestInABrowserACauseIsFoundRedrivenAndHandled(t *testing.T) {
	b, orders := newBrowser(t), memory.New()
	var fixed atomic.Bool
	var charged atomic.Int64
	billing := run(t, orders, func(_ context.Context, m broker.Message) error {
		if string(m.Value) != "{}" {
			return errors.New("card declined <script>alert(1)</script>")
		} else if !fixed.Load() {
			return fmt.Errorf("charging %s: gateway timed out", m.Key)
		}
		charged.Add(1)
		return nil
	})
	mux := http.NewServeMux()
	mux.Handle("/ops/dead/", http.StripPrefix("/ops", newSite(t, console.Config{Token: token, Consumers: []*consumer.Consumer{billing}}, orders)))
	server := httptest.NewServer(mux)
	defer server.Close()

	b.do(chromedp.Navigate(server.URL+"/ops/dead/"), chromedp.SendKeys("[name=token]", token+"\r"))
	b.sees("#notices", "does not exist")
	for i := range 5 {
		orders.Append("orders", broker.Message{Key: fmt.Append(nil, "order-", i), Value: []byte([]string{"{}", `{"card":0}`}[i%2])})
	}
	b.sees("#state-open", "5") // with no reload
	b.click(".causes a", "gateway timed out")
	b.sees("h2", "3 open letters with this cause")

	fixed.Store(true)
	b.click("#all button", "Redrive")
	b.sees("h1", "Redrive 3 letters?")
	b.click("summary", "Options")
	b.click("label", "Force")
	b.click("label", "Force") // as it was, but the button no longer says that it sends
	b.click("#confirm", "Preview with these options")
	b.sees("#confirm", "Redrive 3 letters")
	assert.Zero(t, charged.Load())
	b.click("#confirm", "")
	b.sees("h1", "3 letters redriven")
	require.Eventually(t, func() bool { return orders.Lag("billing", "orders") == 0 }, 30*time.Second, 10*time.Millisecond)
	assert.EqualValues(t, 3, charged.Load())
	b.click("a", "Watch the consumer")
	b.click("button", "Pause")
	b.sees("h1", "Paused")

	b.click("nav a", "Dead letters")
	b.sees("#state-redriven", "3")
	b.click("#tick-all", "")
	b.sees("#ticked", "2 selected")
	b.click(".selection button", "Dismiss")
	b.click("#confirm", "Dismiss 2")
	b.click("#undo", "")
	b.click("#confirm", "Restore 2")
	b.click("#back", "")
	b.click("td a", "order-1")
	b.sees("pre", "<script>alert(1)</script>")
	b.sees("#history", "Restored by")
	assert.Empty(t, b.complained())

	// The policy is in force, and this test would have heard of a breach.
	b.until(`(document.body.setAttribute("style", "color: red"), true)`)
	assert.Eventually(t, func() bool { return strings.Contains(fmt.Sprint(b.complained()), "Content Security Policy") }, 30*time.Second, 10*time.Millisecond)
}

func TestInABrowserAReadOnlyListStandsStillUnderThePointer(t *testing.T) {
	b, s := newBrowser(t), newSite(t, console.Config{ReadOnly: true}, memory.New())
	s.add(1, "boom")
	server := httptest.NewServer(s)
	defer server.Close()
	b.do(chromedp.Navigate(server.URL))
	b.sees("td a", "key-0")
	at, err := chromedp.Run(b.ctx, chromedp.Evaluate[struct{ X, Y float64 }](`document.querySelector("td.age").getBoundingClientRect().toJSON()`))
	require.NoError(t, err)
	b.do(chromedp.MouseEvent("mouseMoved", at.X+5, at.Y+5))
	b.until(`document.querySelector("td:hover")`)

	s.add(1, "boom")
	b.sees("#state-open", "2")
	list, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.querySelector("#list").innerText`))
	require.NoError(t, err)
	assert.NotContains(t, list, "key-1")
	b.do(chromedp.MouseEvent("mouseMoved", 0, 0))
	b.sees("td a", "key-1")
}
