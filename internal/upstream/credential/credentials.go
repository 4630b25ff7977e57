package credential

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/secret"
)

// Credentials are what one request carries.
type Credentials struct {
	// Header holds the API's configured headers and its authentication.
	Header http.Header
	// QueryName, unless empty, is the query parameter that carries QueryValue.
	QueryName, QueryValue string
	// Secrets knows every secret that went into the credentials.
	Secrets secret.Scrubber
	// Private names the headers whose values are secret, however short.
	Private []string

	// The fields below are set only for OAuth 2.

	source *tokenSource
	grant  *grant
	access string
	// handedOutAt stands for the time of the call, which is sent just afterwards.
	handedOutAt time.Time
	// probeUntil, unless zero, says that the call tests a new token for all others,
	// which wait until then at most.
	probeUntil time.Time
}

func (c *Credentials) equal(other *Credentials) bool {
	return c.QueryValue == other.QueryValue && maps.EqualFunc(c.Header, other.Header, slices.Equal)
}

// addAuth adds the API's authentication. For OAuth 2 it only reads the grant, and
// the token is added later.
func (c *Credentials) addAuth(api *config.API, r *secretReader) {
	auth := api.Auth
	switch {
	case auth.Bearer != "":
		c.setBearer(r.read(auth.Bearer))
	case auth.Basic != nil:
		user := r.read(auth.Basic.Username)
		password := r.read(auth.Basic.Password)
		if len(password) <= 1 {
			c.Secrets.Add(user) // an API key as the name, with no password or "X"
		}
		c.setPrivate("Authorization", "Basic "+c.Secrets.AddBasic(user, password))
	case auth.APIKey != nil && auth.APIKey.Query != "":
		c.QueryName = auth.APIKey.Query
		c.QueryValue = r.read(auth.APIKey.Value)
		c.Secrets.Add(c.QueryValue)
		if !secret.Distinct(c.QueryValue) {
			c.Secrets.Add(c.QueryName + "=" + c.QueryValue)
		}
	case auth.APIKey != nil:
		value := r.read(auth.APIKey.Value)
		c.Secrets.Add(value)
		c.setPrivate(auth.APIKey.Header, value)
	case auth.OAuth2 != nil:
		c.grant = readGrant(api, r)
	}
}

func (c *Credentials) setBearer(token string) {
	c.Secrets.Add(token)
	if !secret.Distinct(token) {
		c.Secrets.Add("Bearer " + token)
	}
	c.setPrivate("Authorization", "Bearer "+token)
}

func (c *Credentials) setPrivate(name, value string) {
	c.Header.Set(name, value)
	c.Private = append(c.Private, http.CanonicalHeaderKey(name))
}

// ValidHeaderValue reports whether HTTP can carry value in a header.
func ValidHeaderValue(value string) bool {
	isControl := func(r rune) bool {
		return (r < ' ' && r != '\t') || r == 0x7f
	}
	return !strings.ContainsFunc(value, isControl)
}

// A secretReader resolves texts for one key, and stops at the first error.
type secretReader struct {
	ctx     context.Context
	secrets *secret.Resolver
	key     string
	seen    *secret.Scrubber
	err     error
}

func (r *secretReader) read(text string) string {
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
