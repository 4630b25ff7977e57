package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/limiter"
)

// ample is a rate, and a burst, that no benchmark can use up.
const ample = 1_000_000_000

func memoryLimiter(b *testing.B, c limiter.Config) *limiter.Limiter {
	b.Helper()
	l, err := limiter.New(c)
	if err != nil {
		b.Fatal(err)
	}
	return l
}

func ampleLimit(a limiter.Algorithm, period time.Duration) limiter.Limit {
	return limiter.Limit{Amount: ample, Period: period, Algorithm: a}
}

// The like algorithms are x/time/rate's and token-bucket.
func BenchmarkMemoryOneKey(b *testing.B) {
	b.Run("x-time-rate", func(b *testing.B) {
		l := rate.NewLimiter(rate.Limit(ample/time.Hour.Seconds()), ample)
		b.ReportAllocs()
		for b.Loop() {
			if !l.Allow() {
				b.Fatal("refused")
			}
		}
	})
	run := func(name string, c limiter.Config) {
		b.Run("sluice-"+name, func(b *testing.B) {
			l := memoryLimiter(b, c)
			ctx := context.Background()
			b.ReportAllocs()
			for b.Loop() {
				p, err := l.Allow(ctx, "key")
				if !p.Granted {
					b.Fatal(p.Refusal, err)
				}
				if c.Concurrency > 0 {
					_ = p.Release(ctx)
				}
			}
		})
	}
	for _, a := range []limiter.Algorithm{limiter.TokenBucket, limiter.FixedWindow, limiter.SlidingWindow} {
		run(a.String(), limiter.Config{Limits: []limiter.Limit{ampleLimit(a, time.Hour)}})
	}
	run("minute+day+concurrency", limiter.Config{Concurrency: 3, Limits: []limiter.Limit{
		ampleLimit(limiter.SlidingWindow, time.Minute), ampleLimit(limiter.SlidingWindow, 24*time.Hour),
	}})
}

// Both keep the instant at which a bucket is full again. The rate is low enough
// that every key stays live.
func BenchmarkMemoryManyKeys(b *testing.B) {
	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = fmt.Sprint("user-", i)
	}
	const perHour = 3600
	const burst = 1_000_000
	run := func(b *testing.B, allow func(key string) bool) {
		for _, key := range keys {
			allow(key)
		}
		b.ReportAllocs()
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if !allow(keys[rand.N(len(keys))]) {
					b.Error("refused")
					return
				}
			}
		})
	}
	ctx := context.Background()
	for _, peer := range []struct {
		name    string
		maxKeys int
	}{
		{"throttled", 65_536},        // as its README sets it up
		{"throttled-never-drops", 0}, // a plain map, which only grows
	} {
		b.Run(peer.name, func(b *testing.B) {
			store, err := memstore.NewCtx(peer.maxKeys)
			if err != nil {
				b.Fatal(err)
			}
			l, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerHour(perHour), MaxBurst: burst})
			if err != nil {
				b.Fatal(err)
			}
			run(b, func(key string) bool {
				limited, _, err := l.RateLimitCtx(ctx, key, 1)
				return err == nil && !limited
			})
		})
	}
	b.Run("sluice", func(b *testing.B) {
		l := memoryLimiter(b, limiter.Config{Limits: []limiter.Limit{
			{Amount: perHour, Period: time.Hour, Algorithm: limiter.TokenBucket, Burst: burst},
		}})
		run(b, func(key string) bool {
			p, _ := l.Allow(ctx, key)
			return p.Granted
		})
	})
}

func collected() (m runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m
}

// reportRetained reports the heap that fill's result keeps alive, and the pages that
// hold it, whose gaps later allocations reuse.
func reportRetained(b *testing.B, fill func() any) {
	for b.Loop() {
		before := collected()
		retained := fill()
		after := collected()
		b.ReportMetric((float64(after.HeapAlloc)-float64(before.HeapAlloc))/1e6, "live-MB")
		b.ReportMetric((float64(after.HeapInuse)-float64(before.HeapInuse))/1e6, "pages-MB")
		runtime.KeepAlive(retained)
	}
}

func BenchmarkMemoryMillionKeys(b *testing.B) {
	for _, c := range []struct {
		name   string
		limits []limiter.Limit
	}{
		{"token-bucket", []limiter.Limit{{Amount: 10, Period: 24 * time.Hour, Algorithm: limiter.TokenBucket}}},
		{"sliding-window", limiter.MustParse("60/hour")},
		{"minute+day", limiter.MustParse("60/minute", "5000/day")},
	} {
		b.Run(c.name, func(b *testing.B) {
			reportRetained(b, func() any {
				l := memoryLimiter(b, limiter.Config{Limits: c.limits})
				for i := range 1_000_000 {
					if p, err := l.Allow(context.Background(), fmt.Sprint("customer-", i)); !p.Granted {
						b.Fatal(p.Refusal, err)
					}
				}
				return l
			})
		})
	}
}
