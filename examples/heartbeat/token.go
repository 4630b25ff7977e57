package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
)

// reader names whoever may read the devices. It is no valid device id.
const reader = "@reader"

// A secret makes each device's token from its id, so no token needs storing.
type secret []byte

func (s secret) token(name string) string {
	mac := hmac.New(sha256.New, s)
	mac.Write([]byte(name))
	return hex.EncodeToString(mac.Sum(nil))
}

// authenticate reports whether r carries name's token, and answers 401 if not.
func (s secret) authenticate(w http.ResponseWriter, r *http.Request, name string) (ok bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") && hmac.Equal([]byte(token), []byte(s.token(name))) {
		return true
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	fail(w, http.StatusUnauthorized, "send the token of "+name+" as a bearer token")
	return false
}
