package credential

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/secret"
)

const (
	tokenLife = 30 * time.Minute
	latency   = 200 * time.Millisecond
)

// A world is a token endpoint that rotates refresh tokens, a source of secrets
// and a store, in virtual time.
type world struct {
	t     *testing.T
	api   *config.API
	store MemoryValues
	// latency is how long the endpoint takes to answer.
	latency time.Duration

	mu      sync.Mutex
	secrets map[string]string
	reads   int
	// live is the refresh token that works. With grace, so does the one before.
	live, previous, clientSecret string
	grace, wantsBody             bool
	// intercept, if set, answers in the endpoint's place.
	intercept        http.HandlerFunc
	spent            []string
	requests, issued int
	open, mostOpen   int
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &world{
			t: t, latency: latency, live: "planted-seed", clientSecret: "planted/client+1",
			secrets: map[string]string{"/secret": "planted/client+1", "/t/a": "planted-seed", "/t/b": "planted-seed"},
			api: &config.API{Auth: config.Auth{OAuth2: &config.OAuth2{
				TokenURL: "https://id.test/token", ClientID: "app", ClientSecret: "${ssm:/secret}", RefreshToken: "${ssm:/t/{key}}",
			}}},
		})
	})
}

func (w *world) read(_ context.Context, name string) (string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reads++
	if value, ok := w.secrets[name]; ok {
		return value, nil
	}
	return "", secret.ErrMissing
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	w.mu.Lock()
	w.requests++
	w.open++
	w.mostOpen = max(w.mostOpen, w.open)
	answered := time.After(w.latency)
	w.mu.Unlock()
	select {
	case <-answered:
	case <-req.Context().Done(): // the endpoint acts all the same
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.open--
	out := httptest.NewRecorder()
	out.Header().Set("Content-Type", "application/json")
	if w.intercept != nil {
		w.intercept(out, req)
	} else {
		w.issue(out, req)
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return out.Result(), nil
}

func (w *world) issue(out http.ResponseWriter, req *http.Request) {
	_, given, _ := req.BasicAuth()
	given = strings.NewReplacer("%2F", "/", "%2B", "+").Replace(given)
	if w.wantsBody {
		given = req.FormValue("client_secret")
	}
	refresh := req.FormValue("refresh_token")
	switch {
	case given != w.clientSecret:
		out.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(out, `{"error": "invalid_client"}`)
		return
	case req.FormValue("grant_type") == "client_credentials":
	case refresh != w.live && (!w.grace || refresh != w.previous):
		out.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(out, `{"error": "invalid_grant", "error_description": "%s of %s (%s)"}`, refresh, given, req.Header.Get("Authorization"))
		return
	}
	w.issued++
	w.spent = append(w.spent, refresh)
	w.previous = refresh
	w.live = fmt.Sprint("planted-refresh-", w.issued)
	fmt.Fprintf(out, `{"access_token": "planted-access-%d", "refresh_token": %q, "expires_in": %d}`, w.issued, w.live, int(tokenLife.Seconds()))
}

// A worker is one process, whose way to the store can be cut.
type worker struct {
	*Provider
	world *world
	cut   atomic.Bool
}

func (w *world) worker(skew time.Duration) *worker {
	k := &worker{world: w}
	now := func() time.Time { return time.Now().Add(skew) }
	k.Provider = New(Options{Secrets: secret.NewResolver(map[string]secret.Source{secret.SSM: w.read}, now), Values: k, Now: now, Transport: w})
	w.t.Cleanup(k.Close)
	return k
}

var errCut = errors.New("the store is out of reach")

func (k *worker) Value(ctx context.Context, name string) ([]byte, error) {
	time.Sleep(5 * time.Millisecond)
	if k.cut.Load() {
		return nil, errCut
	}
	return k.world.store.Value(ctx, name)
}

func (k *worker) CompareAndSwapValue(ctx context.Context, name string, old, next []byte, until time.Time) ([]byte, error) {
	time.Sleep(5 * time.Millisecond)
	if k.cut.Load() {
		return nil, errCut
	}
	return k.world.store.CompareAndSwapValue(ctx, name, old, next, until)
}

func (k *worker) try(key string) (*Credentials, error) {
	return k.Get(k.world.t.Context(), k.world.api, key)
}

// want waits as a job does, and checks that it then gets the nth access token.
func (k *worker) want(key string, n int) *Credentials {
	k.world.t.Helper()
	creds, err := k.try(key)
	for i := 0; errors.Is(err, ErrUnavailable) && i < 60; i++ {
		time.Sleep(time.Second)
		creds, err = k.try(key)
	}
	if err != nil {
		k.world.t.Errorf("want token %d, got %v", n, err)
	} else if got := creds.Header.Get("Authorization"); got != fmt.Sprint("Bearer planted-access-", n) {
		k.world.t.Errorf("want token %d, got %q", n, got)
	}
	return creds
}

// loseStoreWhileRefreshing has the endpoint answer k, which cannot save the answer.
func (k *worker) loseStoreWhileRefreshing() {
	go k.try("a") //nolint:errcheck // to the others, this worker is dead
	time.Sleep(latency / 2)
	k.cut.Store(true)
	time.Sleep(latency)
}

func (k *worker) renew(creds *Credentials) bool {
	return k.Renew(k.world.t.Context(), k.world.api, "a", creds)
}
