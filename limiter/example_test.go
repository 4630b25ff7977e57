package limiter_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/sluice/sluice/limiter"
)

func Example() {
	l, err := limiter.New(limiter.Config{Limits: limiter.MustParse("2/minute", "5000/day")})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		p, err := l.Allow(context.Background(), "tenant-7")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(p.Granted, p.Remaining, "left of", p.Limit())
	}
	// Output:
	// true 1 left of 2/minute
	// true 0 left of 2/minute
	// false 0 left of 2/minute
}

func ExampleLimiter_Wait() {
	l, err := limiter.New(limiter.Config{
		Limits:      limiter.MustParse("60/minute", "5000/day"),
		Concurrency: 3,
		Margin:      250 * time.Millisecond,
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	p, err := l.Wait(ctx, "tenant-7")
	if err != nil {
		log.Fatal(err)
	}
	defer p.Release(ctx) //nolint:errcheck // a permit that cannot be released expires

	fmt.Println("calling, with", p.Remaining, "left")
	// Output: calling, with 59 left
}

// Ask for the most that a call may cost, and say afterwards what it did cost.
func ExampleCount() {
	l, err := limiter.New(limiter.Config{Limits: []limiter.Limit{
		{Amount: 500, Period: time.Minute},
		{Amount: 5000, Period: time.Minute, Counts: "tokens"},
	}})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	first, _ := l.Allow(ctx, "", limiter.Count("tokens", 4000))
	second, _ := l.Allow(ctx, "", limiter.Count("tokens", 4000))
	fmt.Println(first.Granted, second.Granted)

	if err := first.Release(ctx, limiter.Count("tokens", 700)); err != nil {
		log.Fatal(err)
	}
	second, _ = l.Allow(ctx, "", limiter.Count("tokens", 4000))
	fmt.Println(second.Granted)
	// Output:
	// true false
	// true
}

func ExampleTransport() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "30")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer api.Close()

	l, err := limiter.New(limiter.Config{Limits: limiter.MustParse("60/minute"), Concurrency: 3, Margin: 250 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &limiter.Transport{Limiter: l}} // give it to any SDK

	resp, err := client.Get(api.URL)
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()

	// The next request will wait out the 30 seconds.
	p, _ := l.Allow(context.Background(), resp.Request.URL.Host)
	fmt.Println(resp.StatusCode, p.Refusal)
	// Output: 429 paused
}
