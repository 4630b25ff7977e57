package dynamostore_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/truora/minidyn/server"

	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/dynamostore"
)

// A dynamo counts requests and answers them in this process, so in virtual time.
type dynamo struct {
	server   http.Handler
	requests int
	// ahead is how far the caller's clock is ahead of the server's.
	ahead time.Duration
}

func (d *dynamo) Do(r *http.Request) (*http.Response, error) {
	d.requests++
	w := httptest.NewRecorder()
	w.Header().Set("Date", time.Now().Add(-d.ahead).UTC().Format(http.TimeFormat))
	d.server.ServeHTTP(w, r)
	return w.Result(), nil
}

func newTable(t *testing.T) (*dynamo, *dynamodb.Client) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	d := &dynamo{server: server.NewServer()}
	client := dynamodb.New(dynamodb.Options{
		Region: "us-east-1", BaseEndpoint: aws.String("http://127.0.0.1"), HTTPClient: d,
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	})
	if _, err := client.CreateTable(t.Context(), table.Definition("sluice")); err != nil {
		t.Fatal(err)
	}
	d.requests = 0
	return d, client
}

// grants asks n times.
func grants(t *testing.T, store *limiter.Store, limits []limiter.Limit, n int) (granted int) {
	t.Helper()
	l, err := limiter.New(limiter.Config{Name: "books", Limits: limits, Store: store})
	if err != nil {
		t.Fatal(err)
	}
	for range n {
		p, err := l.Allow(t.Context(), "tenant")
		if err != nil {
			t.Fatal(err)
		}
		if p.Granted {
			granted++
		}
	}
	return granted
}

func TestMinuteAndDayCostOneRequestAndARememberedRefusalNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, client := newTable(t)
		store := dynamostore.New(client, "sluice")
		limits := limiter.MustParse("60/minute", "5000/day")
		for i := range 60 {
			if granted := grants(t, store, limits, 1); granted != 1 || d.requests != i+1 {
				t.Fatalf("decision %d: %d granted, %d requests so far", i, granted, d.requests)
			}
			time.Sleep(300 * time.Millisecond)
		}
		if granted := grants(t, store, limits, 1); granted != 0 || d.requests > 61 {
			t.Fatalf("the first refusal: %d granted, %d requests so far", granted, d.requests)
		}
		d.requests = 0
		if granted := grants(t, store, limits, 1000); granted != 0 || d.requests != 0 {
			t.Errorf("a flood: %d granted, %d requests", granted, d.requests)
		}
		if granted := grants(t, dynamostore.New(client, "sluice"), limits, 1000); granted != 0 || d.requests != 1 {
			t.Errorf("a flood in a new process: %d granted, %d requests", granted, d.requests)
		}
	})
}

func TestLosingTheFastTierKeepsTheDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client := newTable(t)
		for _, want := range []int{60, 40, 0} {
			fresh := (*limiter.Store)(gateclient.NewStore(memgate.New(), nil))
			store := limiter.Tiered(fresh, dynamostore.New(client, "sluice"))
			if granted := grants(t, store, limiter.MustParse("60/minute", "100/day"), 70); granted != want {
				t.Errorf("%d granted, want %d", granted, want)
			}
			if err := store.Close(); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestWhatIsLeftOfTheDayIsKnownAfterLosingTheFastTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client := newTable(t)
		limits := limiter.MustParse("60/minute", "70/day")
		tiers := func() *limiter.Store {
			return limiter.Tiered((*limiter.Store)(gateclient.NewStore(memgate.New(), nil)), dynamostore.New(client, "sluice"))
		}
		grants(t, tiers(), limits, 25)
		l, err := limiter.New(limiter.Config{Name: "books", Limits: limits, Store: tiers()})
		if err != nil {
			t.Fatal(err)
		}
		if p, err := l.Allow(t.Context(), "tenant", limiter.Weight(0)); err != nil || p.Remaining != 45 || p.Limit() != limits[1] {
			t.Errorf("%d left of %s, error %v", p.Remaining, p.Limit(), err)
		}
	})
}

func TestALogTooLongForAnItemIsRefusedAtOnce(t *testing.T) {
	_, client := newTable(t)
	_, err := limiter.New(limiter.Config{Name: "books", Store: dynamostore.New(client, "sluice"), Limits: []limiter.Limit{
		{Amount: 1_000_000, Period: time.Hour, Algorithm: limiter.SlidingLog},
	}})
	if !strings.Contains(fmt.Sprint(err), "sliding-log") {
		t.Errorf("got %v", err)
	}
}

func TestAPauseLastsItsTimeWhateverTheWorkersClocks(t *testing.T) {
	for _, c := range []struct{ writer, reader, tolerance time.Duration }{
		{0, 0, 0},
		{-4 * time.Minute, 0, time.Second},
		{4 * time.Minute, 0, time.Second},
		{0, 45 * time.Second, time.Second},
		{-10 * time.Second, 10 * time.Second, time.Second},
	} {
		d, client := newTable(t)
		// Each worker has a virtual time of its own.
		worker := func(t *testing.T, ahead time.Duration) *limiter.Limiter {
			time.Sleep(time.Hour + 900*time.Millisecond + ahead)
			options := client.Options()
			options.HTTPClient = &dynamo{server: d.server, ahead: ahead}
			store := dynamostore.New(dynamodb.New(options), "sluice")
			l, err := limiter.New(limiter.Config{Name: "books", Limits: limiter.MustParse("60/minute"), Store: store})
			if err != nil {
				t.Fatal(err)
			}
			return l
		}
		synctest.Test(t, func(t *testing.T) {
			if err := worker(t, c.writer).Pause(t.Context(), "tenant", 30*time.Second); err != nil {
				t.Fatal(err)
			}
		})
		synctest.Test(t, func(t *testing.T) {
			p, err := worker(t, c.reader).Allow(t.Context(), "tenant")
			if err != nil || p.Refusal != limiter.Paused || (p.RetryAfter-30*time.Second).Abs() > c.tolerance {
				t.Errorf("%+v: %s for %s, error %v", c, p.Refusal, p.RetryAfter, err)
			}
		})
	}
}

func TestAnAbandonedCallIsSpentAndKeepsItsPlaceForTheGrace(t *testing.T) {
	for _, tiered := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			_, client := newTable(t)
			store := dynamostore.New(client, "sluice")
			if tiered {
				store = limiter.Tiered((*limiter.Store)(gateclient.NewStore(memgate.New(), nil)), store)
			}
			l, err := limiter.New(limiter.Config{Name: "books", Limits: limiter.MustParse("10/day"), Concurrency: 1, Store: store})
			if err != nil {
				t.Fatal(err)
			}
			p, _ := l.Allow(t.Context(), "tenant")
			if err := errors.Join(l.Pause(t.Context(), "tenant", time.Second), p.Abandon(t.Context())); err != nil {
				t.Fatal(err)
			}
			start := time.Now()
			p, err = l.Wait(t.Context(), "tenant")
			if err != nil || time.Since(start) != 2*time.Second || p.Remaining != 8 {
				t.Errorf("tiered %t: %v after %s, with %d left", tiered, err, time.Since(start), p.Remaining)
			}
		})
	}
}

func TestWaitReturnsAtOnceWhatWaitingCannotCure(t *testing.T) {
	for code, want := range map[string]time.Duration{
		"ResourceNotFoundException":   0,
		"AccessDeniedException":       0,
		"UnrecognizedClientException": 0,
		"ThrottlingException":         time.Minute,
		"InternalServerError":         time.Minute,
	} {
		synctest.Test(t, func(t *testing.T) {
			d, client := newTable(t)
			d.server = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusBadRequest)
				fmt.Fprintf(w, `{"__type": "com.amazonaws.dynamodb.v20120810#%s"}`, code)
			})
			options := client.Options()
			options.Retryer = aws.NopRetryer{}
			store := dynamostore.New(dynamodb.New(options), "sluice")
			l, err := limiter.New(limiter.Config{Name: "books", Limits: limiter.MustParse("10/day"), Store: store})
			if err != nil {
				t.Fatal(err)
			}
			for range 5 { // the later ones are answered without a request
				start := time.Now()
				_, err := l.Wait(t.Context(), "tenant")
				if !errors.Is(err, limiter.ErrStoreDown) || !strings.Contains(err.Error(), code) || time.Since(start) != want {
					t.Errorf("%s: %v after %s", code, err, time.Since(start))
				}
			}
		})
	}
}
