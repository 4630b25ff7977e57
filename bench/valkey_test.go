package bench

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/throttled/throttled/v2"
	goredisstore "github.com/throttled/throttled/v2/store/goredisstore.v9"

	"github.com/sluice/sluice/internal/testkit/valkeytest"
	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/redisstore"
)

// The peers implement only GCRA, which is Sluice's token bucket. The limit is
// never reached, so every decision is a grant and a write: none is answered
// from memory. Every client has its default settings.
const (
	valkeyKeys      = 10_000
	valkeyPerMinute = 10_000
)

var errRefused = errors.New("a request was refused")

// A decider makes one decision, which must be a grant.
type decider func(ctx context.Context, key string) error

type valkeyContender struct {
	name string
	open func(b *testing.B, nodes []*valkeytest.Server) decider
}

var (
	sluiceBucket = sluiceOnValkey("sluice", limiter.Config{Limits: []limiter.Limit{
		{Amount: valkeyPerMinute, Period: time.Minute, Algorithm: limiter.TokenBucket},
	}})
	sluiceMinuteDay = sluiceOnValkey("sluice-minute+day", limiter.Config{
		Limits: limiter.MustParse("10000/minute", "1000000/day"),
	})
	// Each of its decisions is two round trips: the permit is released too.
	sluiceLeased = sluiceOnValkey("sluice-minute+day+concurrency", limiter.Config{
		Limits: limiter.MustParse("10000/minute", "1000000/day"), Concurrency: 100,
	})
	redisRate        = valkeyContender{"redis_rate", openRedisRate}
	throttledOnRedis = valkeyContender{"throttled", openThrottledOnRedis}
)

func BenchmarkValkey256Callers(b *testing.B) {
	raceOnValkey(b, standalone(b), 256, sluiceBucket, redisRate, throttledOnRedis, sluiceMinuteDay, sluiceLeased)
}

func BenchmarkValkeyCluster256Callers(b *testing.B) {
	raceOnValkey(b, valkeytest.StartCluster(b), 256, sluiceBucket, redisRate, sluiceLeased)
}

func BenchmarkValkeyOneCaller(b *testing.B) {
	raceOnValkey(b, standalone(b), 1, sluiceBucket, redisRate, throttledOnRedis, sluiceLeased)
}

func BenchmarkValkey2000Callers(b *testing.B) {
	raceOnValkey(b, standalone(b), 2000, sluiceBucket, redisRate)
}

func standalone(b *testing.B) []*valkeytest.Server { return []*valkeytest.Server{valkeytest.Start(b)} }

func sluiceOnValkey(name string, c limiter.Config) valkeyContender {
	return valkeyContender{name, func(b *testing.B, nodes []*valkeytest.Server) decider {
		store, err := redisstore.Open(nodes[0].URL)
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = store.Close() })
		c.Store = store
		c.Name = "bench"
		l, err := limiter.New(c)
		if err != nil {
			b.Fatal(err)
		}
		return func(ctx context.Context, key string) error {
			permit, err := l.Allow(ctx, key)
			if err != nil || !permit.Granted {
				return errors.Join(errRefused, err)
			}
			return permit.Release(ctx)
		}
	}}
}

func goRedis(b *testing.B, nodes []*valkeytest.Server) redis.UniversalClient {
	var options redis.UniversalOptions
	for _, node := range nodes {
		options.Addrs = append(options.Addrs, node.Addr)
	}
	client := redis.NewUniversalClient(&options)
	b.Cleanup(func() { _ = client.Close() })
	return client
}

func openRedisRate(b *testing.B, nodes []*valkeytest.Server) decider {
	l := redis_rate.NewLimiter(goRedis(b, nodes))
	return func(ctx context.Context, key string) error {
		result, err := l.Allow(ctx, key, redis_rate.PerMinute(valkeyPerMinute))
		if err != nil || result.Allowed == 0 {
			return errors.Join(errRefused, err)
		}
		return nil
	}
}

func openThrottledOnRedis(b *testing.B, nodes []*valkeytest.Server) decider {
	store, err := goredisstore.NewCtx(goRedis(b, nodes), "throttled:")
	if err != nil {
		b.Fatal(err)
	}
	l, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{
		MaxRate: throttled.PerMin(valkeyPerMinute), MaxBurst: valkeyPerMinute - 1,
	})
	if err != nil {
		b.Fatal(err)
	}
	return func(ctx context.Context, key string) error {
		if limited, _, err := l.RateLimitCtx(ctx, key, 1); err != nil || limited {
			return errors.Join(errRefused, err)
		}
		return nil
	}
}

// raceOnValkey runs each contender on empty servers, with a client that is warm.
func raceOnValkey(b *testing.B, nodes []*valkeytest.Server, callers int, contenders ...valkeyContender) {
	keys := make([]string, valkeyKeys)
	for i := range keys {
		keys[i] = "tenant-" + strconv.Itoa(i)
	}
	for _, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			for _, node := range nodes {
				node.Do("FLUSHALL")
			}
			decide := c.open(b, nodes)
			decideMany(b, decide, keys, callers, 4*callers)
			cpuBefore := serverCPU(b, nodes)

			b.ResetTimer()
			latencies := decideMany(b, decide, keys, callers, b.N)
			b.StopTimer()

			slices.Sort(latencies)
			var connections float64
			for _, node := range nodes {
				connections = max(connections, infoNumber(b, node, "connected_clients")-1) // less the one that asks
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "decisions/s")
			b.ReportMetric(float64(latencies[b.N*99/100].Microseconds()), "p99-µs")
			b.ReportMetric(connections, "conns/node")
			b.ReportMetric((serverCPU(b, nodes)-cpuBefore)*1e6/float64(b.N), "server-µs/op")
		})
	}
}

// decideMany shares n decisions between the callers, and returns each one's latency.
func decideMany(b *testing.B, decide decider, keys []string, callers, n int) []time.Duration {
	var (
		next atomic.Int64
		done sync.WaitGroup
	)
	latencies := make([]time.Duration, n)
	for range callers {
		done.Go(func() {
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				began := time.Now()
				if err := decide(context.Background(), keys[i%len(keys)]); err != nil {
					b.Error(err)
					return
				}
				latencies[i] = time.Since(began)
			}
		})
	}
	done.Wait()
	return latencies
}

// serverCPU is the seconds of processor time that the servers have used.
func serverCPU(b *testing.B, nodes []*valkeytest.Server) (seconds float64) {
	for _, node := range nodes {
		seconds += infoNumber(b, node, "used_cpu_user") + infoNumber(b, node, "used_cpu_sys")
	}
	return seconds
}

func infoNumber(b *testing.B, node *valkeytest.Server, field string) float64 {
	n, err := strconv.ParseFloat(node.Info(field), 64)
	if err != nil {
		b.Fatal(err)
	}
	return n
}
