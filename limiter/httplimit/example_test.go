package httplimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/httplimit"
)

func Example() {
	limits, err := httplimit.New(httplimit.Config{
		Rules: []httplimit.Rule{{
			Name:   "login",
			Match:  func(r *http.Request) bool { return r.URL.Path == "/login" },
			Key:    []httplimit.KeyPart{httplimit.ClientAddress()},
			Limits: limiter.MustParse("2/minute"),
			Penalty: &httplimit.Penalty{
				After: 2, Within: time.Minute, For: time.Hour, Limits: limiter.MustParse("1/10m"),
			},
		}},
		OnPenalty: func(e httplimit.PenaltyEvent) { fmt.Println("penalty for", e.Client) },
	})
	if err != nil {
		log.Fatal(err)
	}
	site := limits.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "welcome")
	}))

	for range 4 {
		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
	// penalty for [192.0.2.1]
	// 429 0
}
