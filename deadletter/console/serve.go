package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

const (
	maxQuery = 8 << 10
	maxBody  = 64 << 10

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// visit is a request that is being answered.
type visit struct {
	w   http.ResponseWriter
	r   *http.Request
	who string // empty until it is let in
}

// problem is an error with the status to answer it with.
type problem struct {
	status int
	error
}

func refuse(status int, format string, args ...any) error {
	return problem{status, fmt.Errorf(format, args...)}
}

// ServeHTTP implements [http.Handler].
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy":      contentPolicy,
		"X-Content-Type-Options":       "nosniff",
		"Referrer-Policy":              "same-origin",
		"Cross-Origin-Resource-Policy": "same-origin",
		"Cache-Control":                "no-store",
	} {
		w.Header().Set(name, value)
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()

	v := &visit{w: w, r: r.WithContext(ctx)}
	if err := c.checkAddress(r); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
	} else if err := c.serve(v); err != nil {
		p, ok := errors.AsType[problem](err)
		if !ok {
			p.status = http.StatusBadGateway // all that can fail unforeseen is the broker
		}
		c.render(v, p.status, "problem", frame{Title: http.StatusText(p.status), Body: err.Error()})
	}
}

func (c *Console) serve(v *visit) (err error) {
	r, writes := v.r, v.r.Method == http.MethodPost
	switch {
	case c.ctx.Err() != nil:
		return errClosed
	case !writes && r.Method != http.MethodGet && r.Method != http.MethodHead:
		v.w.Header().Set("Allow", "GET, HEAD, POST")
		return refuse(http.StatusMethodNotAllowed, "the console takes GET and POST")
	case len(r.URL.RawQuery) > maxQuery:
		return refuse(http.StatusRequestURITooLong, "the query is longer than %d bytes", maxQuery)
	case c.origins.Check(r) != nil:
		return refuse(http.StatusForbidden, "the request came from another site; if it came through a proxy, have that pass the Host header on")
	}
	r.Body = http.MaxBytesReader(v.w, r.Body, maxBody)
	if err := r.ParseForm(); err != nil {
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return refuse(http.StatusRequestEntityTooLarge, "the form is larger than %d bytes", maxBody)
		}
		return problem{http.StatusBadRequest, err}
	}
	query := r.URL.Query()
	if !writes && query.Has("asset") {
		return serveAsset(v, query.Get("asset"))
	}
	if !c.signedIn(r) || writes && r.PostForm.Has("token") && c.cfg.Token != "" {
		c.signIn(v)
		return nil
	}
	if v.who, err = c.authorize(r, View); err != nil {
		return err
	}
	switch {
	case writes:
		return c.act(v)
	case query.Has("action"):
		return c.showJob(v, query.Get("action"))
	case query.Has("consumers"):
		return c.showConsumers(v)
	case query.Has("letter"):
		return v.inTurn(c.letters, func() error { return c.showLetter(v, query.Get("letter"), query.Get("as")) })
	}
	return v.inTurn(c.overviews, func() error { return c.showOverview(v, query) })
}

func (v *visit) inTurn(turns chan struct{}, show func() error) error {
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
		return show()
	case <-v.r.Context().Done():
		return errClosed
	}
}

var errClosed = refuse(http.StatusServiceUnavailable, "the console is shutting down")

func (c *Console) act(v *visit) error {
	if c.cfg.ReadOnly {
		return refuse(http.StatusForbidden, "this console is read-only")
	}
	switch do := v.r.PostForm.Get("do"); Permission(do) {
	case Redrive, Dismiss, Restore:
		return c.preview(v, do)
	case "run", "cancel", "revise", "undo":
		return c.steer(v, do)
	case Pause, Resume, Release:
		return c.control(v, Permission(do))
	default:
		return refuse(http.StatusBadRequest, "%q is nothing that the console does", do)
	}
}

// redirect leaves the path to the browser, which alone knows it for sure.
func (v *visit) redirect(link string) {
	v.w.Header().Set("Location", link)
	v.w.WriteHeader(http.StatusSeeOther)
}
