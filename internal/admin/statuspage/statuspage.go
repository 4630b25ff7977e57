// Package statuspage serves the files of the status page. They hold no data: the
// page fetches that from package admin's handler, on the same origin.
package statuspage

import (
	"embed"
	"net/http"
	"path"

	"github.com/sluice/sluice/internal/httpreply"
)

//go:embed page
var files embed.FS

// policy allows only the page's own files. With Trusted Types and no policy for
// them, a browser refuses to turn any text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes is used in place of package mime, which reads the machine's own
// table. On Windows that may say that a script is plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Handler serves the page at /.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := r.URL.Path
		if name == "/" {
			name = "/index.html"
		}
		content, err := files.ReadFile("page" + name)
		header := w.Header()
		switch {
		case err != nil:
			httpreply.Error(w, http.StatusNotFound, "no such route; the status page is at /, and the API under /v1/")
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			header.Set("Allow", "GET, HEAD")
			httpreply.Error(w, http.StatusMethodNotAllowed, "this is the status page; send jobs to /v1/jobs")
		default:
			header.Set("Content-Type", contentTypes[path.Ext(name)])
			header.Set("Content-Security-Policy", policy)
			header.Set("X-Content-Type-Options", "nosniff")
			header.Set("Referrer-Policy", "same-origin")
			header.Set("Cache-Control", "no-cache")
			_, _ = w.Write(content) // this fails only if the browser has gone
		}
	})
}
