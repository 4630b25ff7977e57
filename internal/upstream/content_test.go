package upstream

import (
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/sluice/sluice/internal/job"
)

func TestTheBodyFollowsTheContentTypeThatIsSent(t *testing.T) {
	t.Setenv("SLUICE_TEST_TYPE", job.FormType)
	var got string
	c := fakeClient(t, func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil || r.ContentLength != int64(len(body)) {
			t.Errorf("read %d of %d bytes: %v", len(body), r.ContentLength, err)
		}
		got = r.Header.Get("Content-Type") + " " + string(body)
	})
	for _, tt := range []struct{ ofAPI, ofJob, want string }{
		{job.FormType, "", job.FormType + " n=1.50"},
		{"${env:SLUICE_TEST_TYPE}", "", job.FormType + " n=1.50"},
		{job.FormType, "application/json", `application/json {"n": 1.50}`},
		{"application/json", job.FormType + "; charset=utf-8", job.FormType + "; charset=utf-8 n=1.50"},
	} {
		call := newCall(t, "https://api.test")
		call.API.Headers = map[string]string{"Content-Type": tt.ofAPI}
		if tt.ofJob != "" {
			call.Job.Headers = map[string]string{"content-type": tt.ofJob}
		}
		send(t, c, call)
		if got != tt.want {
			t.Errorf("%+v: sent %s", tt, got)
		}
	}

	call := newCall(t, "https://api.test")
	call.API.Headers = map[string]string{"Content-Type": job.FormType}
	call.Job.Body = []byte("[1]")
	if _, err := c.Prepare(t.Context(), call); !errors.Is(err, ErrBadJob) {
		t.Errorf("a list as a form: %v", err)
	}
}
