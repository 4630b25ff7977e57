package httpreply

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// RequireBearer reports whether r carries token as its bearer token. If it does
// not, RequireBearer has replied with a 401.
func RequireBearer(w http.ResponseWriter, r *http.Request, token string) (allowed bool) {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Comparing digests keeps even the token's length from showing in the time taken.
	givenSum := sha256.Sum256([]byte(strings.TrimSpace(given)))
	wantedSum := sha256.Sum256([]byte(token))
	if strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(givenSum[:], wantedSum[:]) == 1 {
		return true
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	Problemf(http.StatusUnauthorized, `send the server's token as "Authorization: Bearer TOKEN"`).Write(w)
	return false
}

var sameOrigin http.CrossOriginProtection

// RequireSameOrigin guards a server that has no token. It replies with a 403 if a
// browser has sent r on behalf of another site. Like [http.CrossOriginProtection],
// it allows every GET, HEAD and OPTIONS.
func RequireSameOrigin(w http.ResponseWriter, r *http.Request) (allowed bool) {
	if sameOrigin.Check(r) == nil {
		return true
	}
	Problemf(http.StatusForbidden, "a web page from another origin cannot use a server that has no token").Write(w)
	return false
}
