package credential

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func zipped(text string) string {
	var out bytes.Buffer
	zip := gzip.NewWriter(&out)
	fmt.Fprint(zip, text)
	zip.Close()
	return out.String()
}

func utf16LE(ascii string) string {
	return "\xff\xfe" + strings.Join(strings.Split(ascii, ""), "\x00") + "\x00"
}

// The replies in this file are constructed and model-labelled.
var oddReplies = map[string]string{
	"plain":                `{"access_token": "A", "refresh_token": "R", "expires_in": 600}`,
	"byte order mark":      "\uFEFF\r\n" + `{"access_token": "A", "refresh_token": "R", "expires_in": 600}`,
	"UTF-16":               utf16LE(`{"access_token": "A", "refresh_token": "R", "expires_in": 600}`),
	"gzip":                 zipped(`{"access_token": "A", "refresh_token": "R", "expires_in": 600}`),
	"form":                 "access_token=A&scope=a%zz&expires_in=600&refresh_token=R\n",
	"camel case":           `{"accessToken": "A", "RefreshToken": "R", "expiresIn": "600"}`,
	"another type":         `{"ok": true, "token_type": "bot", "access_token": "A", "refresh_token": "R", "expires_in": 600}`,
	"with its scheme":      `{"access_token": "Bearer A\n", "refresh_token": "R", "expires_in": 600}`,
	"odd other fields":     `{"scope": ["a"], "token_type": 1, "error": null, "id": NaN, "access_token": "A", "expires_in": 600, "ttl": , "refresh_token": "R",}`,
	"a user's alone":       `{"ok": true, "team": {"id": "T"}, "authed_user": {"access_token": "A", "refresh_token": "R", "expires_in": 600}}`,
	"a user's beside":      `{"authed_user": {"access_token": "a", "refresh_token": "r", "expires_in": 5}, "access_token": "A", "refresh_token": "R", "expires_in": 600}`,
	"refresh nested":       `{"access_token": "A", "expires_in": 600, "data": {"refresh_token": "R", "expires_in": 9000}}`,
	"side by side":         `{"a": {"access_token": "A", "expires_in": 600}, "b": {"c": {"refreshToken": "R"}}}`,
	"nested by a user's":   `{"access_token": "A", "expires_in": 600, "user": {"access_token": "a", "refresh_token": "r"}, "data": {"refresh_token": "R"}}`,
	"cut after its tokens": `{"access_token": "A", "expires_in": 600, "refresh_token": "R", "scope": "re`,
	"wrapped twice":        `{"code": 0, "data": {"token": {"access_token": "A", "refresh_token": "R", "expires_in": 600}}}`,
}

func readReply(status int, body string) tokenReply {
	data, err := readTokenBody(strings.NewReader(body))
	return parseTokenReply(status, http.Header{"Content-Type": {"text/html"}}, data, err)
}

func TestOddRepliesAreRead(t *testing.T) {
	for name, body := range oddReplies {
		for _, status := range []int{http.StatusOK, http.StatusCreated} {
			r := readReply(status, body)
			if life, _ := r.life(time.Now()); r.access != "A" || r.refresh != "R" || life != 10*time.Minute || r.refused() {
				t.Errorf("%s in a %d: %+v", name, status, r)
			}
		}
	}
}

func TestATokensLife(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	const unstated = 0
	for field, want := range map[string]time.Duration{
		`"expires_in": 900.0`:                       15 * time.Minute,
		`"expires_in": 899.5`:                       15*time.Minute - time.Second/2,
		`"expires_in": 9e2`:                         15 * time.Minute,
		`"expires_in": " 900.00 "`:                  15 * time.Minute,
		`"expires_in": 1800000900`:                  15 * time.Minute,
		`"expires_in": 1800000900000`:               15 * time.Minute,
		`"expires_on": "1800000900"`:                15 * time.Minute,
		`"expires_at": "2027-01-15T09:15:00+01:00"`: 15 * time.Minute,
		`"expires_at": 5, "expires_in": 900`:        15 * time.Minute,
		`"expires_in": 0.001`:                       minLife,
		`"expires_in": 315360000`:                   maxLife,
		`"expires_in": 2147483647`:                  maxLife,
		`"expires_in": 9223372036854775807`:         maxLife,
		`"expires_in": 1e999`:                       unstated,
		`"expires_in": 1700000000`:                  unstated,
		`"expires_in": 0`:                           unstated,
		`"expires_in": -1`:                          unstated,
		`"expires_in": null`:                        unstated,
		`"expires_in": "never"`:                     unstated,
		`"expires_in": "NaN"`:                       unstated,
		`"expires_in": 900s`:                        unstated,
		`"expires_in": [900]`:                       unstated,
		`"refresh_token_expires_in": 900`:           unstated,
	} {
		r := readReply(http.StatusOK, `{"access_token": "A", `+field+`, "refresh_token": "R"}`)
		if life, stated := r.life(now); life != want || stated != (want != unstated) || r.access != "A" || r.refresh != "R" {
			t.Errorf("%s: %v, want %v; %+v", field, life, want, r)
		}
	}
}

func TestRepliesWithoutAToken(t *testing.T) {
	const (
		badClient = "bad client"
		badGrant  = "bad grant"
		throttled = "throttled"
		outage    = "outage"
	)
	for _, c := range []struct {
		status           int
		body, kind, says string
	}{
		{200, `{"ok": false, "error": "bad_client_secret"}`, badClient, "200 bad_client_secret"},
		{200, `{"ok": false, "error": "invalid_refresh_token"}`, badGrant, "invalid_refresh_token"},
		{200, `{"ok": false, "error": "ratelimited"}`, throttled, "ratelimited"},
		{200, `{"ok": false, "error": "internal_error"}`, outage, "internal_error"},
		{200, `{"ok": false}`, badClient, "answered 200"},
		{200, "error=bad_refresh_token&error_description=It+has+expired", badGrant, "bad_refresh_token: It has expired"},
		{200, `<html>Back soon</html>`, outage, "no usable access_token"},
		{200, `{"a": {"access_token": "A"}, "b": {"access_token": "B"}}`, outage, "no usable access_token"},
		{200, `{"access_token": "A\u0000B"}`, outage, "no usable access_token"},
		{200, zipped(strings.Repeat(" ", 2*maxReply)), outage, "larger than 1 MiB"},
		{400, `{"status": "BAD_REFRESH_TOKEN", "message": "unknown\u001b\ntoken"}`, badGrant, "BAD_REFRESH_TOKEN: unknown token"},
		{400, `{"error": "temporarily_unavailable"}`, outage, "temporarily_unavailable"},
		{400, `{"error": "slow_down", "access_token": "A"}`, throttled, "slow_down"},
		{401, `{"error": {"type": "invalid_request_error", "message": "No key"}}`, badClient, "invalid_request_error: No key"},
		{403, `{"error": "invalid_grant"}`, badGrant, "403 invalid_grant"},
		{407, ``, outage, "407"},
		{409, `{}`, outage, "409"},
		{429, `{"error": "invalid_request"}`, throttled, "429"},
		{503, `{"error": "invalid_client"}`, outage, "503"},
	} {
		r := readReply(c.status, c.body)
		kind := outage
		switch {
		case r.mayBeAboutStyle():
			kind = badClient
		case r.refused():
			kind = badGrant
		case r.throttled():
			kind = throttled
		}
		if r.access != "" || kind != c.kind || !strings.Contains(r.problem(), c.says) {
			t.Errorf("%d %.60q: %s, %q; want %s, %q", c.status, c.body, kind, r.problem(), c.kind, c.says)
		}
	}
}

func TestACutReplyGivesAWholeRefreshTokenOrNone(t *testing.T) {
	for whole, end := range map[string]string{
		`{"access_token": "A", "refresh_token": "R-123", "scope": "all"}`:   `R-123"`,
		`{"data": {"access_token": "A", "refresh_token": "R-123", "n": 1}}`: `R-123"`,
		`access_token=A&refresh_token=R-123&scope=all`:                      `R-123&`,
	} {
		for n := range len(whole) {
			want := ""
			if strings.Contains(whole[:n], end) {
				want = "R-123"
			}
			r := parseTokenReply(http.StatusOK, nil, []byte(whole[:n]), io.ErrUnexpectedEOF)
			if r.refresh != want || r.access != "" || r.refused() {
				t.Errorf("%s: %+v", whole[:n], r)
			}
		}
	}
}

func TestJSONThatNeverClosesGivesNoAccessTokenWithoutItsRefreshToken(t *testing.T) {
	for _, whole := range []string{
		`{"access_token": "A", "note": "\"}\\", "team": {"id": 1}, "refresh_token": "R-123"}`,
		`{"access_token": "A", "data": {"note": "}}", "refresh_token": "R-123"}}`,
	} {
		for n := range len(whole) + 1 {
			r := readReply(http.StatusOK, whole[:n])
			hasRefresh := strings.Contains(whole[:n], `R-123"`)
			if (r.access == "A") != hasRefresh || (r.refresh != "") != hasRefresh || r.refused() {
				t.Errorf("%s: %+v", whole[:n], r)
			}
		}
	}
}

func TestAWholeReplyNeedsNoRefreshTokenAndTakesNoOtherPartys(t *testing.T) {
	for _, body := range []string{
		`{"access_token": "A", "note": "{\"{", "id": NaN,} <!-- { -->`,
		`{"access_token": "A", "authed_user": {"access_token": "a", "refresh_token": "r"}}`,
		`{"access_token": "A", "one": {"refresh_token": "r"}, "two": {"refresh_token": "s"}}`,
	} {
		if r := readReply(http.StatusOK, body); r.access != "A" || r.refresh != "" {
			t.Errorf("%s: %+v", body, r)
		}
	}
}

func TestARotatedTokenIsKeptFromAReplyThatIsOtherwiseUseless(t *testing.T) {
	for _, body := range []string{
		`{"refresh_token": "planted-rotated"}`,
		`{"access_token": {"value": 1}, "refresh_token": "planted-rotated"}`,
		`{"access_token": "a\nb", "message": "planted-rotated", "refresh_token": "planted-rotated"}`,
		`{"refresh_token": "planted-rotated", "access_token": "planted-acc`,
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.intercept = func(out http.ResponseWriter, _ *http.Request) {
				w.live = "planted-rotated"
				w.intercept = nil
				fmt.Fprint(out, body)
			}
			if _, err := w.worker(0).try("a"); err == nil || errors.Is(err, ErrRefused) || strings.Contains(err.Error(), "planted") {
				t.Errorf("%s: %v", body, err)
			}
			w.worker(0).want("a", 1)
		})
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Duration{
		"": 0, "-5": 0, "NaN": 0, "2.5": 2500 * time.Millisecond, "1e30": maxRetryAfter,
		"Tue, 01 Jan 2030 00:02:00 GMT": 2 * time.Minute, "Mon, 01 Jan 2029 00:00:00 GMT": 0,
	} {
		if got := parseRetryAfter(text, now); got != want {
			t.Errorf("%q: %v, want %v", text, got, want)
		}
	}
}

func FuzzTokenReply(f *testing.F) {
	for _, body := range oddReplies {
		f.Add(http.StatusOK, body)
	}
	f.Add(http.StatusBadRequest, `{"error": {"code": 1}, "expires_at": "9999-01-01T00:00:00Z"}`)
	f.Fuzz(func(t *testing.T, status int, body string) {
		r := readReply(status, body)
		if life, stated := r.life(time.Unix(1_800_000_000, 0)); stated && (life < minLife || life > maxLife) {
			t.Errorf("a life of %v", life)
		}
		gotToken := r.access != "" || r.refresh != ""
		if gotToken && (r.refused() || !r.is2xx()) {
			t.Errorf("a token from a refusal: %+v", r)
		}
		if !ValidHeaderValue(r.access) || !ValidHeaderValue(r.problem()) {
			t.Errorf("a control character in %+v", r)
		}
	})
}
