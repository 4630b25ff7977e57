// Package credential turns an API's auth and headers into what one request
// carries. It shares OAuth 2 tokens between workers, and has one worker at a
// time refresh them.
package credential

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/secret"
)

// maxChains bounds the tokens held in memory. Others are read from Notes again.
const maxChains = 10_000

var (
	// ErrRefused matches a missing secret or a refusal by the token endpoint.
	ErrRefused = errors.New("no usable credentials")
	// ErrUnavailable matches an outage of the secrets' source or of Notes, and
	// a refresh that another worker has yet to finish.
	ErrUnavailable = errors.New("credentials are not available yet")
)

// Options are what a Keeper works with. All are required.
type Options struct {
	Secrets *secret.Resolver
	Values  ValueStore
	Now     func() time.Time
	// Transport makes token requests. It must never resend one.
	Transport http.RoundTripper
}

// A Provider hands out credentials. It is safe for concurrent use.
type Provider struct {
	secrets *secret.Resolver
	notes   ValueStore
	now     func() time.Time
	client  *http.Client

	chains  *lru.Cache[string, *tokenSource]
	pending pendingChains
	putOff  putOffRefreshes
	working sync.WaitGroup
	// open ends at Close, and with it the saving of tokens in the background.
	open       context.Context
	stopSaving context.CancelFunc
}

// New returns a Keeper.
func New(o Options) *Provider {
	chains, _ := lru.New[string, *tokenSource](maxChains) // fails only for a size below 1
	open, stopSaving := context.WithCancel(context.Background())
	return &Provider{
		open:       open,
		stopSaving: stopSaving,
		secrets:    o.Secrets,
		notes:      o.Values,
		now:        func() time.Time { return o.Now().Round(0) },
		chains:     chains,
		client: &http.Client{
			Transport: o.Transport,
			// A redirect would take the client's secret elsewhere.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// Close waits for refreshes under way, and tries once more to save any token
// that only this process knows. No other call may be running or follow.
func (k *Provider) Close() {
	k.stopSaving()
	k.working.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	for _, c := range k.pending.all() {
		_ = c.save(ctx) // a caller that can report a failure calls Flush first
	}
}

// A Credentials is what one request carries.
type Credentials struct {
	// Header holds the API's configured headers and its authentication.
	Header http.Header
	// QueryName, unless empty, is the query parameter that carries QueryValue.
	QueryName, QueryValue string
	// Secrets knows every secret that went into the set.
	Secrets secret.Scrubber
	// Private names the headers whose values are secret, however short.
	Private []string

	chain  *tokenSource
	grant  *grant
	access string
	// made is when the set was handed out, just before its call was sent.
	made time.Time
	// probeUntil, unless zero, says that the call tests a new token for all others,
	// which wait until then at most.
	probeUntil time.Time
}

func (s *Credentials) same(other *Credentials) bool {
	return s.QueryValue == other.QueryValue && maps.EqualFunc(s.Header, other.Header, slices.Equal)
}

// Get returns the credentials for a call to api on behalf of key. An error
// matches [ErrRefused], [ErrUnavailable] or [secret.ErrKey], or else says that
// the token endpoint is failing. No error holds a secret.
//
// While a token is new and has not worked, one call at a time is given it, and the
// others wait. The caller must hand the set to [Manager.Release] when it is done.
func (k *Provider) Get(ctx context.Context, api *config.API, key string) (*Credentials, error) {
	return k.getAdmitted(ctx, api, key, 0)
}

// GetAfterRefusal is [Manager.Get] for a job whose credentials were refused before.
// The fault may be the job's own, so any other call tests a new token first.
func (k *Provider) GetAfterRefusal(ctx context.Context, api *config.API, key string) (*Credentials, error) {
	return k.getAdmitted(ctx, api, key, giveWay)
}

func (k *Provider) getAdmitted(ctx context.Context, api *config.API, key string, yield time.Duration) (*Credentials, error) {
	waiting, cancel := halfOf(ctx)
	defer cancel()
	for {
		set, err := k.getLatest(ctx, api, key)
		if err != nil || set.chain == nil {
			return set, err
		}
		admitted, err := set.chain.admit(waiting, set, yield)
		if err != nil {
			return nil, err
		}
		if admitted {
			return set, nil
		}
	}
}

// getLatest is get, with a second try after a refusal: someone may have stored a
// new client secret or refresh token.
func (k *Provider) getLatest(ctx context.Context, api *config.API, key string) (*Credentials, error) {
	set, err := k.get(ctx, api, key)
	if !errors.Is(err, ErrRefused) || api.Auth.OAuth2 == nil {
		return set, err
	}
	k.forget(api, key)
	set, againErr := k.get(ctx, api, key)
	if errors.Is(againErr, ErrUnavailable) {
		return nil, err // other calls wait, but the one that was refused reports it
	}
	return set, againErr
}

// Renew is told that the API refused used. It reads the secrets again or
// replaces the token, and reports whether the next call deserves a free try: it
// will carry other credentials, or a new token that has had more time to reach
// the API. That stops being so after a few tokens in a row were refused, until
// one is [Manager.Accepted].
func (k *Provider) Renew(ctx context.Context, api *config.API, key string, used *Credentials) bool {
	if used.chain != nil {
		return k.renewToken(ctx, api, key, used)
	}
	changed := func() bool {
		next, err := k.get(ctx, api, key)
		// If there is no reading them, the job waits rather than calls again.
		return errors.Is(err, ErrUnavailable) || err == nil && !next.same(used)
	}
	if changed() {
		return true
	}
	k.forget(api, key)
	return changed()
}

func (k *Provider) renewToken(ctx context.Context, api *config.API, key string, used *Credentials) bool {
	used.probeUntil = time.Time{} // the next probe must wait for its time
	k.forget(api, key)
	used.chain.refuse(rejection{access: used.access, sent: used.made})
	next, err := k.get(ctx, api, key)
	switch {
	case errors.Is(err, ErrRefused):
		return false
	case err != nil:
		return used.chain.hopeful() // no call goes until the token is replaced
	case next.access != used.access:
		return next.chain.hopeful()
	}
	kept := next.chain.look().Token
	if !kept.mayLag(used.made) {
		return !next.same(used)
	}
	if kept.hasWorked() {
		// Other calls get through, so only this one waits.
		waitBriefly(ctx, unevenRetry)
	}
	return true
}

// Accepted is told that the API took used. It is nearly always free.
func (k *Provider) Accepted(ctx context.Context, used *Credentials) {
	if used.chain != nil {
		used.chain.accept(ctx, used.access)
	}
}

// Release is told that set is done with. If its call was to test a new token and
// showed nothing, or was never sent, another call may do that at once.
func (k *Provider) Release(ctx context.Context, set *Credentials) {
	if !set.probeUntil.IsZero() {
		set.chain.passProbeOn(ctx, set)
	}
}

func (k *Provider) get(ctx context.Context, api *config.API, key string) (*Credentials, error) {
	set := &Credentials{Header: make(http.Header, len(api.Headers)+1)}
	r := reader{ctx: ctx, secrets: k.secrets, key: key, seen: &set.Secrets}
	for _, name := range slices.Sorted(maps.Keys(api.Headers)) {
		text := api.Headers[name]
		value := r.read(text)
		if value == text {
			set.Header.Set(name, value)
		} else {
			set.setPrivate(name, value)
		}
	}
	set.authenticate(api, &r)
	if r.err != nil {
		return nil, r.err
	}
	if set.grant != nil {
		if err := k.addToken(ctx, set, api.Auth.OAuth2.Header); err != nil {
			return nil, set.Secrets.Error(err)
		}
	}
	for _, name := range set.Private {
		if !ValidHeaderValue(set.Header.Get(name)) {
			return nil, fmt.Errorf("%w: the secret for the header %s holds a line break or another control character", ErrRefused, name)
		}
	}
	return set, nil
}

// ValidHeaderValue reports whether HTTP can carry value in a header.
func ValidHeaderValue(value string) bool {
	return !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
}

func (s *Credentials) authenticate(api *config.API, r *reader) {
	auth := api.Auth
	switch {
	case auth.Bearer != "":
		s.setBearer(r.read(auth.Bearer))
	case auth.Basic != nil:
		user := r.read(auth.Basic.Username)
		password := r.read(auth.Basic.Password)
		if len(password) <= 1 {
			s.Secrets.Add(user) // an API key as the name, with no password or "X"
		}
		s.setPrivate("Authorization", "Basic "+s.Secrets.AddBasic(user, password))
	case auth.APIKey != nil && auth.APIKey.Query != "":
		s.QueryName = auth.APIKey.Query
		s.QueryValue = r.read(auth.APIKey.Value)
		s.Secrets.Add(s.QueryValue)
		if !secret.Distinct(s.QueryValue) {
			s.Secrets.Add(s.QueryName + "=" + s.QueryValue)
		}
	case auth.APIKey != nil:
		value := r.read(auth.APIKey.Value)
		s.Secrets.Add(value)
		s.setPrivate(auth.APIKey.Header, value)
	case auth.OAuth2 != nil:
		s.grant = readGrant(api, r)
	}
}

func (s *Credentials) setBearer(token string) {
	s.Secrets.Add(token)
	if !secret.Distinct(token) {
		s.Secrets.Add("Bearer " + token)
	}
	s.setPrivate("Authorization", "Bearer "+token)
}

func (s *Credentials) setPrivate(name, value string) {
	s.Header.Set(name, value)
	s.Private = append(s.Private, http.CanonicalHeaderKey(name))
}

// addToken puts the access token in header, or in Authorization if that is empty.
func (k *Provider) addToken(ctx context.Context, set *Credentials, header string) error {
	c, err := k.tokenSourceFor(set.grant)
	if err != nil {
		return err
	}
	t, err := c.token(ctx, set.grant)
	if err != nil {
		return err
	}
	set.chain = c
	set.access = t.Access
	set.made = k.now()
	set.Secrets.Add(t.Access, t.Refresh)
	if header == "" {
		set.setBearer(t.Access)
	} else {
		set.setPrivate(header, t.Access)
	}
	return nil
}

func (k *Provider) tokenSourceFor(g *grant) (*tokenSource, error) {
	id := g.identity()
	if c, ok := k.chains.Get(id); ok {
		return c, nil
	}
	c, err := newTokenSource(k, g)
	if err != nil {
		return nil, err
	}
	evicted := k.pending.find(c.seal.name)
	if evicted != nil {
		c = evicted // it may know a token that the store does not
	}
	other, ok, _ := k.chains.PeekOrAdd(id, c)
	if ok {
		return other, nil
	}
	return c, nil
}

// forget has every secret that api uses for key read again.
func (k *Provider) forget(api *config.API, key string) {
	for _, text := range api.SecretTexts() {
		k.secrets.Forget(text, key)
	}
}

// A reader resolves texts for one key, and stops at the first error.
type reader struct {
	ctx     context.Context
	secrets *secret.Resolver
	key     string
	seen    *secret.Scrubber
	err     error
}

func (r *reader) read(text string) string {
	if r.err != nil {
		return ""
	}
	value, err := r.secrets.Resolve(r.ctx, text, r.key, r.seen)
	switch {
	case err == nil || errors.Is(err, secret.ErrKey):
		r.err = err
	case errors.Is(err, secret.ErrMissing):
		r.err = fmt.Errorf("%w: %w", ErrRefused, err)
	default:
		r.err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return value
}
