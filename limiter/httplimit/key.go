package httplimit

import (
	"net/http"
	"path"
	"strings"

	"github.com/sluice/sluice/internal/inbound"
)

// A KeyPart is one of the things by which a [Rule] tells its clients apart.
// Requests that lack it share one quota, so leaving it out gains a client nothing.
type KeyPart struct {
	read func(*http.Request, *inbound.Addresses) string
}

// ClientAddress is the client's IPv4 address or IPv6 prefix. Behind a proxy, set
// [Config.TrustedProxies], or every client will have the proxy's address.
func ClientAddress() KeyPart {
	return KeyPart{func(r *http.Request, a *inbound.Addresses) string { return a.Client(r) }}
}

// Header is the first value of a request header. A client can send any value, so
// use a header that is authenticated first, or add a rule by address.
func Header(name string) KeyPart {
	name = http.CanonicalHeaderKey(name)
	if name == "Host" { // net/http takes this one out of the header
		return User(func(r *http.Request) string { return strings.ToLower(r.Host) })
	}
	return User(func(r *http.Request) string { return r.Header.Get(name) })
}

// User is whatever identify returns: usually the user whom your authentication
// put into the request's context.
func User(identify func(*http.Request) string) KeyPart {
	if identify == nil {
		return KeyPart{}
	}
	return KeyPart{func(r *http.Request, _ *inbound.Addresses) string { return identify(r) }}
}

// Path is the URL's path, decoded and cleaned, so that /a/, /%61 and /b/../a are /a.
func Path() KeyPart {
	return User(func(r *http.Request) string { return path.Clean("/" + r.URL.Path) })
}

// Method is the request's method.
func Method() KeyPart {
	return User(func(r *http.Request) string { return r.Method })
}
