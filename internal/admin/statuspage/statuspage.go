// Package statuspage is the status page's files. They hold no data: the page
// gets that from an operator's handler on the same origin.
package statuspage

import (
	"embed"
	"net/http"
	"path"

	"github.com/sluice/sluice/internal/inbound"
)

//go:embed page
var files embed.FS

// policy allows only the page's own files. With Trusted Types and no policy for
// them, a browser refuses to turn any text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// types does not depend on the machine's own table, which on Windows may call a script text.
var types = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml",
}

// Handler serves the page at /.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := r.URL.Path
		if name == "/" {
			name = "/index.html"
		}
		content, err := files.ReadFile("page" + name)
		h := w.Header()
		switch {
		case err != nil:
			inbound.Problem(w, http.StatusNotFound, "no such route; the status page is at /, and the API under /v1/")
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			h.Set("Allow", "GET, HEAD")
			inbound.Problem(w, http.StatusMethodNotAllowed, "this is the status page; send jobs to /v1/jobs")
		default:
			h.Set("Content-Type", types[path.Ext(name)])
			h.Set("Content-Security-Policy", policy)
			h.Set("X-Content-Type-Options", "nosniff")
			h.Set("Referrer-Policy", "same-origin")
			h.Set("Cache-Control", "no-cache")
			_, _ = w.Write(content) // the browser has gone, and there is no one to tell
		}
	})
}
