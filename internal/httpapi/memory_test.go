package httpapi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/membudget"
	"github.com/sluice/sluice/internal/testkit/apitest"
)

func TestSlowCallsHoldUpNoOtherRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fit = 48 // in the 96 MiB of calls in flight
		answers := make(chan struct{})
		site := apitest.New(t, apitest.Options{Provider: strictapi.Options{
			Answer: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-answers }),
		}})
		site.Handler = membudget.New(t.TempDir()).Wrap(site.Handler)
		body := fmt.Sprintf(`{"path": "/x", "body": "%s"}`, strings.Repeat("x", 2<<20-100))
		statuses := make(chan int, fit)
		for range fit {
			go func() { statuses <- site.Do("POST", "/v1/calls", body).Code }()
		}
		synctest.Wait()

		began := time.Now()
		expect(t, site.Do("POST", "/v1/jobs", body), 202)
		if w := site.Do("POST", "/v1/calls", body); expect(t, w, 202).Get("state").Str != "queued" || w.Header().Get("Location") == "" {
			t.Errorf("one call too many got %.200s", w.Body)
		}
		if waited := time.Since(began); waited > time.Second {
			t.Errorf("other requests waited for %v", waited)
		}
		close(answers)
		for range fit {
			if status := <-statuses; status != 200 {
				t.Errorf("a call that fitted got %d", status)
			}
		}
		expect(t, site.Do("POST", "/v1/calls", body), 200)
	})
}
