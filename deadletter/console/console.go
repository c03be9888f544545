// Package console is a web page for a dead-letter topic: what failed and why, and
// a safe way to send it back.
//
//	page, err := console.New(console.Config{Topic: topic})
//	defer page.Close()
//	mux.Handle("/admin/dead-letters", page)
//
// All of it is at one URL and differs only in the query, so it works at any path,
// and behind any proxy that changes the path.
//
// By default it answers only requests from this machine to a loopback name. See
// [Config.Token] and [Config.Hosts] for any other.
package console

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console/internal/index"
)

// Config describes a console. Only Topic is required.
type Config struct {
	Topic *deadletter.Topic

	// Consumers are shown with their chains and status, and can be paused,
	// resumed and made to release a message.
	Consumers []*consumer.Consumer

	// ReadOnly refuses every action.
	ReadOnly bool

	// Token lets in whoever knows it, from any address, and nobody else. A browser
	// asks for it once; a program sends it as a bearer token. It has at least 16
	// characters.
	Token string

	// Hosts are the names besides loopback's that the console answers to, such as
	// "admin.example.com". They open it to any address, so they need Token or
	// Authorize. With Token alone, it answers to any name.
	Hosts []string

	// Authorize is asked for View on each request, and then for what the request
	// does. It returns who is asking, for the journal and the log. An error
	// refuses the request, and its text is shown.
	Authorize func(r *http.Request, p Permission) (who string, err error)

	// Operator is who acts, where Authorize names nobody. Default "console".
	Operator string

	// Mask decodes or hides a message's key, value and headers. It gets a copy,
	// and what it returns is all that the console shows or searches; the error, its
	// cause and the stack are read from its headers. If it fails, nothing of the
	// message is shown. A redrive sends the original. It is called for each letter
	// of the topic, and from many goroutines.
	Mask func(broker.Message) (broker.Message, error)

	// Logger gets a line for each action. Default slog.Default().
	Logger *slog.Logger
}

// Permission is something that [Config.Authorize] is asked about.
type Permission string

// The permissions. An action needs its own to be previewed, run or cancelled.
const (
	View    Permission = "view"
	Redrive Permission = Permission(deadletter.Redrive)
	Divert  Permission = "divert" // besides Redrive, to name a topic other than the origin
	Dismiss Permission = Permission(deadletter.Dismiss)
	Restore Permission = Permission(deadletter.Restore)
	Pause   Permission = "pause"
	Resume  Permission = "resume"
	Release Permission = "release"
)

// Console is an [http.Handler]. It reads the topic only while someone is looking.
type Console struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelFunc
	origins http.CrossOriginProtection

	all      *index.Index
	searches searches
	previews previews
	jobs     jobs
	closing  sync.Once

	// These bound the pages that are being made. They are apart because a letter's
	// page waits for the broker, and the overview must not wait with it.
	overviews, letters chan struct{}
}

// New checks cfg. It does no I/O, and starts nothing.
func New(cfg Config) (*Console, error) {
	cfg.Operator, cfg.Logger = cmp.Or(cfg.Operator, "console"), cmp.Or(cfg.Logger, slog.Default())
	cfg.Consumers = slices.Clone(cfg.Consumers)
	switch {
	case cfg.Topic == nil:
		return nil, errors.New("console.Config: Topic is nil")
	case slices.Contains(cfg.Consumers, nil):
		return nil, errors.New("console.Config: one of Consumers is nil")
	}
	if err := cfg.checkAccess(); err != nil {
		return nil, err
	}
	c := &Console{cfg: cfg, overviews: make(chan struct{}, 4), letters: make(chan struct{}, 4)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.all = index.New(index.Config{Topic: cfg.Topic, Show: c.masked, Name: nameOf})
	c.searches.turns, c.jobs.turns = make(chan struct{}, scansAtOnce), make(chan struct{}, scansAtOnce)
	return c, nil
}

// Close cancels an action that is under way, and returns once all that the
// console started has ended. Close it before the broker.
func (c *Console) Close() error {
	c.closing.Do(func() {
		c.cancel()
		c.all.Close()
		c.searches.close()
		c.jobs.close()
	})
	return nil
}
