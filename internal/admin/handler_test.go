package admin

import (
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAMalformedRequestPurgesNothing(t *testing.T) {
	simulate(t, reference, func(d *deployment) {
		d.kill(1)
		for _, c := range []struct {
			method, action, body string
			status               int
		}{
			{"GET", "purge", "{}", 405}, {"POST", "purge/", "{}", 404},
			{"POST", "purge", "", 400}, {"POST", "purge", "null", 400}, {"POST", "purge", `{"id": "other"}`, 400},
			{"POST", "purge", `{} {"ids": ["other"]}`, 400}, {"POST", "purge", strings.Repeat(" ", maxRequest) + "{}", 413},
			{"POST", "purge", `{"ids": ["other"]}`, 200},
		} {
			w := httptest.NewRecorder()
			Handler(d).ServeHTTP(w, httptest.NewRequest(c.method, pathPrefix+c.action, strings.NewReader(c.body)))
			if w.Code != c.status || d.status().Dead != 1 {
				t.Errorf("%s %s %.30q: got %d %s, and %d are dead", c.method, c.action, c.body, w.Code, w.Body, d.status().Dead)
			}
		}
	})
}
