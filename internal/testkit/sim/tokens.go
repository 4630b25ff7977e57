package sim

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/testkit/fault"
)

const (
	accessPrefix = planted + "-access-"
	// refreshLatency is long enough for a second worker to get in the way.
	refreshLatency = 400 * time.Millisecond
)

// Tokens is an OAuth 2 server whose refresh tokens rotate. As at Xero, one that
// was used stays good for a while, in case its reply was lost.
type Tokens struct {
	mu   sync.Mutex
	life time.Duration
	// grace is how long a used refresh token stays good, latency how long an answer
	// takes, and lag how long the API refuses a new access token.
	grace, latency, lag time.Duration
	// expires has each access token that was issued, and used each refresh token
	// that was presented.
	expires, used map[string]time.Time
	refreshes     []time.Time
	refused       int
	onRefresh     func(n int, p *fault.Process)
}

func newTokens() *Tokens {
	return &Tokens{
		life: 30 * time.Minute, grace: 30 * time.Minute, latency: refreshLatency,
		expires: map[string]time.Time{}, used: map[string]time.Time{},
	}
}

// Revoke ends every access token ahead of its time.
func (t *Tokens) Revoke() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.expires)
}

// admits accepts any credentials but an access token that has ended or is too new.
func (t *Tokens) admits(authorization string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	token := strings.TrimPrefix(authorization, "Bearer ")
	if !strings.HasPrefix(token, accessPrefix) {
		return true
	}
	expires := t.expires[token]
	age := t.life - time.Until(expires)
	return time.Now().Before(expires) && age >= t.lag
}

func (t *Tokens) grant(p *fault.Process, body []byte) Answer {
	t.mu.Lock()
	defer t.mu.Unlock()
	form, _ := url.ParseQuery(string(body))
	old := form.Get("refresh_token")
	now := time.Now()
	first, used := t.used[old]
	if !strings.HasPrefix(old, planted) || (used && now.Sub(first) > t.grace) {
		t.refused++
		return Answer{Status: http.StatusBadRequest, Body: `{"error":"invalid_grant"}`}
	} else if !used {
		t.used[old] = now
	}
	t.refreshes = append(t.refreshes, now)
	n := len(t.refreshes)
	if t.onRefresh != nil {
		t.onRefresh(n, p)
	}
	access := accessPrefix + strconv.Itoa(n)
	t.expires[access] = now.Add(t.life)
	return Answer{Status: http.StatusOK, Latency: t.latency, Body: fmt.Sprintf(
		`{"token_type":"Bearer","access_token":%q,"refresh_token":"%s-refresh-%d","expires_in":%d}`, access, planted, n, t.life/time.Second)}
}
