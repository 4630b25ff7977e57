package credential

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
)

// describe gives a token request's basic credentials, its format and its body.
func describe(req *http.Request) string {
	user, password, _ := req.BasicAuth()
	body, _ := io.ReadAll(req.Body)
	return fmt.Sprintf("%s:%s %s %s", user, password, strings.TrimPrefix(req.Header.Get("Content-Type"), "application/"), body)
}

func TestEachStyleIsTriedInTurnAndThenRemembered(t *testing.T) {
	const (
		form      = " x-www-form-urlencoded grant_type=refresh_token&refresh_token=R"
		object    = ` json {"grant_type":"refresh_token","refresh_token":"R"}`
		inForm    = ": x-www-form-urlencoded client_id=app&client_secret=a%2Bb&grant_type=refresh_token&refresh_token=R"
		inObject  = `: json {"client_id":"app","client_secret":"ab","grant_type":"refresh_token","refresh_token":"R"}`
		onlyTheID = ": x-www-form-urlencoded client_id=app&grant_type=refresh_token&refresh_token=R"
	)
	jsonOnly := []config.RequestFormat{config.JSONRequest}
	jsonFirst := []config.RequestFormat{config.JSONRequest, config.FormRequest}
	for name, c := range map[string]struct {
		secret  string
		formats []config.RequestFormat
		// requests ends with the only one that the endpoint takes.
		requests []string
	}{
		"encoded basic":       {"a+b", nil, []string{"app:a%2Bb" + form}},
		"plain basic":         {"a+b", nil, []string{"app:a%2Bb" + form, "app:a+b" + form}},
		"in the form":         {"a+b", nil, []string{"app:a%2Bb" + form, "app:a+b" + form, inForm}},
		"JSON with basic":     {"ab", jsonOnly, []string{"app:ab" + object}},
		"in the JSON":         {"ab", jsonOnly, []string{"app:ab" + object, inObject}},
		"a form after all":    {"ab", jsonFirst, []string{"app:ab" + object, inObject, "app:ab" + form}},
		"a public client":     {"", nil, []string{onlyTheID}},
		"a key as basic user": {"", nil, []string{onlyTheID, "app:" + form}},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			o := w.api.Auth.OAuth2
			o.ClientSecret = c.secret
			o.RefreshToken = "R"
			o.RequestFormats = c.formats
			right := c.requests[len(c.requests)-1]
			var got []string
			w.intercept = func(out http.ResponseWriter, req *http.Request) {
				got = append(got, describe(req))
				if got[len(got)-1] != right {
					out.WriteHeader(http.StatusUnauthorized)
					return
				}
				w.issued++
				fmt.Fprintf(out, `{"access_token": "planted-access-%d", "expires_in": 60}`, w.issued)
			}
			w.worker(0).want("a", 1)
			time.Sleep(time.Minute)
			w.worker(0).want("a", 2)
			if want := append(c.requests, right); !slices.Equal(got, want) {
				t.Errorf("%s:\n got %q\nwant %q", name, got, want)
			}
		})
	}
}

func TestNoOtherStyleIsTriedUnlessTheClientWasRefused(t *testing.T) {
	for body, status := range map[string]int{
		`{"error": "bad_refresh_token"}`: 200, `{}`: 200, `{"error": "invalid_grant"}`: 400, `slow down`: 429, `oops`: 500,
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.intercept = func(out http.ResponseWriter, _ *http.Request) {
				out.WriteHeader(status)
				fmt.Fprint(out, body)
			}
			if _, err := w.worker(0).try("a"); err == nil || w.requests != 1 {
				t.Errorf("%d %s: %v after %d requests", status, body, err, w.requests)
			}
		})
	}
}

func TestATokenInAHeaderOfItsOwnIsBareAndSecret(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.api.Auth.OAuth2.Header = "X-Token"
		creds, err := w.worker(0).try("a")
		if err != nil {
			t.Fatal(err)
		}
		if fmt.Sprint(creds.Header, creds.Private) != "map[X-Token:[planted-access-1]] [X-Token]" {
			t.Errorf("%v, of which %v are private", creds.Header, creds.Private)
		}
		plainBasic := base64.StdEncoding.EncodeToString([]byte("app:" + w.clientSecret))
		if got := creds.Secrets.String("planted-access-1 " + plainBasic); got != "[redacted] [redacted]" {
			t.Errorf("an echo is masked as %q", got)
		}
	})
}

func TestOnlyTheAPIsOwnHostGetsItsFixedHeaders(t *testing.T) {
	for host, want := range map[string]string{"id.test": "3", "api.test": ""} {
		inWorld(t, func(t *testing.T, w *world) {
			w.api.URL = &url.URL{Scheme: "https", Host: host}
			w.api.Headers = map[string]string{"X-Version": "3", "X-Secret": "${ssm:/secret}", "Content-Type": "text/xml"}
			w.intercept = func(out http.ResponseWriter, req *http.Request) {
				if req.Header.Get("X-Version") != want || req.Header.Get("X-Secret") != "" {
					t.Errorf("for an API at %s: %v", host, req.Header)
				}
				w.issue(out, req)
			}
			w.worker(0).want("a", 1)
		})
	}
}

// refuseUntil has the endpoint refuse to replace the first token before an age.
func (w *world) refuseUntil(age time.Duration, status int) {
	from := time.Now().Add(age)
	w.intercept = func(out http.ResponseWriter, req *http.Request) {
		if time.Now().Before(from) {
			out.WriteHeader(status)
			fmt.Fprint(out, `{"error": "too_early"}`)
			return
		}
		w.issue(out, req)
	}
}

func TestAFailedEarlyRenewalDoesNotOutlastTheToken(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden, http.StatusServiceUnavailable} {
		for _, age := range []time.Duration{tokenLife - 3*time.Second, tokenLife + 2*time.Second} {
			inWorld(t, func(t *testing.T, w *world) {
				workers := []*worker{w.worker(0), w.worker(0)}
				workers[0].want("a", 1)
				start := time.Now()
				w.refuseUntil(age, status)
				time.Sleep(tokenLife - 2*renewEarly)
				for i := 0; w.issued == 1; i++ {
					if _, err := workers[i%2].try("a"); err != nil && !errors.Is(err, ErrUnavailable) {
						t.Fatalf("%d until %v: after %v, %v", status, age, time.Since(start), err)
					}
					time.Sleep(100 * time.Millisecond)
				}
				if took := time.Since(start); took > max(age, tokenLife)+2*time.Second {
					t.Errorf("%d until %v: replaced after %v", status, age, took)
				}
			})
		}
	}
}

func TestARefusalThatOutlastsTheTokenIsARefusal(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.worker(0)
		k.want("a", 1)
		w.live = "revoked"
		time.Sleep(tokenLife + expirySlack)
		if _, err := k.try("a"); !errors.Is(err, ErrRefused) {
			t.Errorf("got %v", err)
		}
	})
}

func TestATokenOfUnstatedLifeServesUntilTheAPIRefusesIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.intercept = func(out http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(out, `{"access_token": "planted-access-1"}`)
		}
		k := w.worker(0)
		k.want("a", 1)
		w.issued = 1
		w.refuseUntil(2*assumedLife, http.StatusBadRequest)
		time.Sleep(2*assumedLife - 2*time.Second)
		creds := k.want("a", 1)
		time.Sleep(2 * time.Second) // within the wait after that refusal
		if !k.renew(creds) {
			t.Error("not renewed")
		}
		k.want("a", 2)
	})
}
