package console

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"time"

	"github.com/cespare/xxhash/v2"
)

//go:embed assets pages
var files embed.FS

var pages = template.Must(template.New("").Funcs(functions).ParseFS(files, "pages/*.html"))

// frame is what every page has, around its Body.
type frame struct {
	Title, Tab string
	Poll       time.Duration // how soon the script asks for the page again; 0 is never
	Version    string        // of the page; empty if it has none
	Body       any           // as the page's template expects

	// Only for a request that was let in:
	Who, Topic          string
	ReadOnly, Consumers bool
	Running             job
}

func (c *Console) render(v *visit, status int, page string, f frame) {
	if f.Who = v.who; f.Who != "" {
		f.Topic, f.Running = c.cfg.Topic.Config().Topic, c.jobs.runningView()
		f.ReadOnly, f.Consumers = c.cfg.ReadOnly, len(c.cfg.Consumers) > 0
	}
	var out bytes.Buffer
	if err := pages.ExecuteTemplate(&out, page+".html", f); err != nil {
		c.cfg.Logger.Error("console: cannot make a page", "page", page, "error", err)
		http.Error(v.w, "the console cannot make this page; its log says why", http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = out.WriteTo(v.w) // fails only if the browser has gone
}

var assetTypes = map[string]string{
	"console.css": "text/css; charset=utf-8",
	"console.js":  "text/javascript; charset=utf-8",
	"icon.svg":    "image/svg+xml",
}

func serveAsset(v *visit, name string) error {
	content, err := files.ReadFile("assets/" + name)
	if err != nil {
		return refuse(http.StatusNotFound, "the console has no such file")
	}
	v.w.Header().Set("Content-Type", assetTypes[name])
	v.w.Header().Set("Cache-Control", "no-cache")
	v.w.Header().Set("ETag", fmt.Sprintf(`"%x"`, xxhash.Sum64(content)))
	http.ServeContent(v.w, v.r, "", time.Time{}, bytes.NewReader(content))
	return nil
}
