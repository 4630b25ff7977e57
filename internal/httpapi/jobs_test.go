package httpapi_test

import (
	"bytes"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/testkit/apitest"
)

const twoAPIs = apitest.Roomy + "  crm: {url: 'https://crm.test', limits: [2/minute]}\n"

// expect checks an answer's status, and returns its body.
func expect(t *testing.T, w *httptest.ResponseRecorder, status int) gjson.Result {
	t.Helper()
	if w.Code != status {
		t.Fatalf("status %d, want %d: %.300s", w.Code, status, w.Body)
	}
	body := gjson.Parse(w.Body.String())
	if kind := w.Header().Get("Content-Type"); status >= 400 && (kind != "application/problem+json" || body.Get("status").Int() != int64(status)) {
		t.Errorf("the error is %s: %s", kind, w.Body)
	}
	return body
}

func TestAJobFromSubmitToResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
		const reply = `{"z":1.50,"a":"<b>&"}`
		site := apitest.New(t, apitest.Options{Provider: strictapi.Options{
			Answer: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) }),
		}}).Run()
		w := site.Do("POST", "/v1/jobs", `{"id": "a", "path": "/x"}`, "Traceparent", trace)
		if got := expect(t, w, 202).Raw; !strings.HasPrefix(got, `{"id":"a","state":"queued"`) {
			t.Errorf("receipt %s", got)
		}
		synctest.Wait()
		expect(t, site.Do("POST", "/v1/jobs", `{"path": "/y"}`, "Traceparent", "00-"+strings.Repeat("0", 32)+trace[35:]), 202)
		synctest.Wait()

		result := expect(t, site.Do("GET", w.Header().Get("Location"), ""), 200)
		if result.Get("state").Str != "succeeded" || result.Get("body").Raw != reply {
			t.Errorf("result %s", result)
		}
		if again := expect(t, site.Do("POST", "/v1/jobs", `{"path": "/x", "id": "a"}`), 202); again.Get("state").Str != "succeeded" {
			t.Errorf("submitted again: %s", again)
		}
		expect(t, site.Do("DELETE", "/v1/jobs/a", ""), 409)
		synctest.Wait()
		calls := site.Provider.Report().Calls
		if len(calls) != 2 || calls[0].Header.Get("Traceparent") != trace || calls[1].Header.Get("Traceparent") != "" {
			t.Errorf("calls %+v", calls)
		}
	})
}

func TestLocationFindsAnyID(t *testing.T) {
	site := apitest.New(t, apitest.Options{Config: twoAPIs})
	base, _ := url.Parse("http://sluice.test/v1/jobs")
	for _, id := range []string{"a/b", "/", "a//b/", "a/../b", ".", "..", "-", "50%", "%2F", "a b+c", "a?b#c;d", "請求書"} {
		w := site.Do("POST", "/v1/jobs", fmt.Sprintf(`{"api": "crm", "key": "a&b =", "id": %q, "path": "/x"}`, id))
		expect(t, w, 202)
		location, err := base.Parse(w.Header().Get("Location"))
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range [][2]string{{"GET", "queued"}, {"DELETE", "cancelled"}, {"DELETE", "cancelled"}} {
			if got := expect(t, site.Do(step[0], location.String(), ""), 200); got.Get("id").Str != id || got.Get("state").Str != step[1] {
				t.Errorf("%s %s: %s", step[0], location, got)
			}
		}
	}
	expect(t, site.Do("GET", "/v1/jobs/a/b?api=crm&key=a%26b+%3D", ""), 200)
}

func TestRefusals(t *testing.T) {
	site := apitest.New(t, apitest.Options{Config: twoAPIs})
	const good = `{"api": "crm", "id": "a", "path": "/x"}`
	expect(t, site.Do("POST", "/v1/jobs", good), 202)
	site.Drain(site.Engine.Queue)
	for _, c := range []struct {
		request, body string
		status        int
		field         string
	}{
		{"GET /", "", 404, ""},
		{"GET /v1/job/a", "", 404, ""},
		{"GET /v1/calls/a", "", 404, ""},
		{"PUT /v1/jobs", good, 405, ""},
		{"GET /v1/jobs/b?api=crm", "", 404, ""},
		{"GET /v1/jobs/a", "", 400, "api"},
		{"GET /v1/jobs/a?api=crm&key=%zz", "", 400, ""},
		{"GET /v1/jobs/a%00?api=crm", "", 400, "id"},
		{"POST /v1/jobs", "", 400, ""},
		{"POST /v1/jobs", `{"api": "crm", "path": "//elsewhere.test"}`, 400, "path"},
		{"POST /v1/jobs", `[` + good + `, {"api": "crn", "path": "/"}]`, 400, "[1].api"},
		{"POST /v1/jobs", `[{"api": "crm", "path": "/"}, {"api": "crm", "id": "a", "path": "/other"}]`, 409, "[1]"},
		{"POST /v1/jobs", `{"api": "crm", "id": "a", "path": "/other"}`, 409, ""},
		{"POST /v1/jobs", "[" + strings.Repeat(good+",", job.MaxBatch) + good + "]", 413, ""},
		{"POST /v1/jobs?dry_run", `{"api": "crm", "id": "a", "path": "/other"}`, 409, ""},
		{"POST /v1/jobs?dry_run=perhaps", good, 400, "dry_run"},
		{"POST /v1/jobs?upload=../results/x", "", 400, "upload"},
		{"POST /v1/uploads", `{"size": 1}`, 404, ""},
		{"POST /v1/calls", "[" + good + "]", 400, ""},
		{"POST /v1/permits", `[]`, 400, ""},
		{"POST /v1/permits", `{"api": "crm", "wait": 1}`, 400, "wait"},
		{"POST /v1/permits", `{"api": "crm", "wait_s": 21}`, 400, "wait_s"},
		{"DELETE /v1/permits/none", "", 404, ""},
		{"DELETE /v1/permits/none", `{"status": "fine"}`, 400, "status"},
		{"DELETE /v1/permits/none", `{"status": 200, "unused": true}`, 400, ""},
		{"DELETE /v1/permits/none", `{"headers": {"Retry-After": 1}}`, 400, "status"},
	} {
		t.Run(c.request, func(t *testing.T) {
			method, target, _ := strings.Cut(c.request, " ")
			if got := expect(t, site.Do(method, target, c.body), c.status); got.Get("field").Str != c.field || got.Get("detail").Str == "" {
				t.Errorf("%s, want the field %q", got, c.field)
			}
		})
	}
	expect(t, site.Do("POST", "/v1/jobs?dry_run=true", `{"api": "crm", "path": "/"}`), 204)
	if queued := site.Drain(site.Engine.Queue); len(queued) != 0 {
		t.Errorf("%d jobs were queued", len(queued))
	}
}

func TestTooLargeIsRefusedUnread(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/v1/jobs", iotest.ErrReader(io.ErrClosedPipe))
	w := httptest.NewRecorder()
	r.ContentLength = job.MaxEncoded + 1
	apitest.New(t, apitest.Options{}).ServeHTTP(w, r)
	expect(t, w, 413)
}

func TestWhateverCurlSends(t *testing.T) {
	site := apitest.New(t, apitest.Options{})
	const body = `[{"path": "/a?b=c&d"}, {"path": "/e"}]`
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	if err := parts.WriteField("jobs", body); err != nil || parts.Close() != nil {
		t.Fatal(err)
	}
	for kind, body := range map[string]string{
		"": body, "application/x-www-form-urlencoded": body, "text/plain": "\ufeff" + body, parts.FormDataContentType(): form.String(),
	} {
		if got := expect(t, site.Do("POST", "/v1/jobs", body, "Content-Type", kind), 202); got.Get("#").Int() != 2 {
			t.Errorf("%s: %s", kind, got)
		}
	}
}

func TestAFailingStoreShowsNothingOfItself(t *testing.T) {
	site := apitest.New(t, apitest.Options{})
	site.QueueFails.Store(new(func(string) bool { return true }))
	w := site.Do("POST", "/v1/jobs", `{"path": "/"}`)
	expect(t, w, 503)
	if w.Header().Get("Retry-After") != "2" || strings.Contains(w.Body.String(), "10.1.2.3") {
		t.Errorf("%v %s", w.Header(), w.Body)
	}
}

func TestWhoIsAuthorized(t *testing.T) {
	guarded := apitest.New(t, apitest.Options{Token: "sesame"})
	open := apitest.New(t, apitest.Options{})
	for credentials, status := range map[string]int{"": 401, "Bearer sesam": 401, "Basic sesame": 401, "bearer sesame": 202} {
		expect(t, guarded.Do("POST", "/v1/jobs", `{"path": "/"}`, "Authorization", credentials), status)
	}
	expect(t, open.Do("POST", "/v1/jobs", `{"path": "/"}`, "Sec-Fetch-Site", "cross-site"), 403)
}

func TestCallNowOrQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := apitest.New(t, apitest.Options{Config: twoAPIs}).Run()
		start := time.Now()
		call := func() *httptest.ResponseRecorder {
			defer synctest.Wait()
			return site.Do("POST", "/v1/calls", `{"api": "crm", "path": "/status/201"}`)
		}
		for range 2 {
			if got := expect(t, call(), 200); got.Get("status").Int() != 201 {
				t.Errorf("result %s", got)
			}
		}
		var last *httptest.ResponseRecorder
		for i := range 6 {
			last = call()
			// Two start each minute, and the estimate may leave out the job itself.
			if turn := int(expect(t, last, 202).Get("waiting.until").Time().Sub(start).Minutes()); turn < max(1, (i+1)/2) || turn > i/2+1 {
				t.Errorf("job %d has its turn in %d minutes: %s", i, turn, last.Body)
			}
		}
		time.Sleep(200 * time.Second)
		if got := expect(t, site.Do("GET", last.Header().Get("Location"), ""), 200); got.Get("state").Str != "succeeded" {
			t.Errorf("after its turn: %s", got)
		}
	})
}

func TestACallThatDiesAtOnceLeavesItsJobInTheDLQ(t *testing.T) {
	site := apitest.New(t, apitest.Options{})
	got := expect(t, site.Do("POST", "/v1/calls", `{"method": "POST", "path": "/status/422", "body": {"total": 7}}`), 200)
	var bodies []string
	dead, err := site.Engine.DLQ.Receive(t.Context(), 10, time.Minute, 0)
	for _, m := range dead {
		env, _ := jobstore.OpenEnvelope(m.Body)
		bodies = append(bodies, string(env.Job.Body))
	}
	if err != nil || got.Get("state").Str != "dead" || len(bodies) != 1 || bodies[0] != `{"total":7}` {
		t.Errorf("got %s, the dead letters %q and %v", got, bodies, err)
	}
}
