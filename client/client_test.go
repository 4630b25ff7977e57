package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/testkit/apitest"
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func serve(h http.Handler, r *http.Request) *http.Response {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Result()
}

func connect(t *testing.T, url string, o client.Options) *client.Client {
	t.Helper()
	c, err := client.New(url, o)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// call submits a job and waits for it.
func call(t *testing.T, c *client.Client, j client.Job) *client.Result {
	t.Helper()
	refs, err := c.Submit(t.Context(), j)
	if err != nil {
		t.Fatal(err)
	}
	result, err := c.Wait(t.Context(), refs[0])
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestJobsArriveAsWritten(t *testing.T) {
	site := apitest.New(t, apitest.Options{Token: "sesame"}).Run()
	c := connect(t, site.Listen()+"/", client.Options{Token: "sesame"})
	for i, step := range []struct {
		body any
		want string
	}{
		{nil, ""}, {"a=b", "a=b"}, {[]byte{0, 255}, "\x00\xff"}, {json.RawMessage(`{"z":1.50,"a":"<"}`), `{"z":1.50,"a":"<"}`},
	} {
		result := call(t, c, client.Job{ID: strings.Repeat("../é ", i), Key: "a+b", Path: "/x", Query: url.Values{"q": {"1"}}, Body: step.body, Metadata: i})
		if got := site.Provider.Report().Calls[i].Body; string(got) != step.want || result.State != client.Succeeded || len(result.Metadata) != 1 {
			t.Errorf("sent %q, want %q; result %+v", got, step.want, result)
		}
	}
	if dead := call(t, c, client.Job{Path: "/status/422"}); dead.State != client.Dead || dead.Error == nil || dead.Status != 422 {
		t.Errorf("result %+v", dead)
	}
}

func TestCancelAndRefusals(t *testing.T) {
	c := connect(t, apitest.New(t, apitest.Options{}).Listen(), client.Options{})
	ctx := t.Context()
	if _, err := c.Submit(ctx, client.Job{ID: "..", Path: "/"}); err != nil {
		t.Fatal(err)
	}
	if result, err := c.Cancel(ctx, client.Ref{ID: ".."}); err != nil || result.State != client.Cancelled {
		t.Errorf("%+v, %v", result, err)
	}
	_, bad := c.Submit(ctx, client.Job{Path: "/"}, client.Job{Path: "/../x"})
	_, unknown := c.Wait(ctx, client.Ref{ID: "none"})
	for err, want := range map[error]client.Error{bad: {Status: 400, Field: "[1].path"}, unknown: {Status: 404}} {
		if got, ok := errors.AsType[*client.Error](err); !ok || got.Status != want.Status || got.Field != want.Field {
			t.Errorf("%v, want %+v", err, want)
		}
	}
}

func TestALostAnswerMakesNoSecondJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := apitest.New(t, apitest.Options{}).Run()
		tries := 0
		c := connect(t, "http://sluice.test", client.Options{HTTPClient: &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
			site.QueueFails.Store(new(func(string) bool { return tries == 1 }))
			tries++
			answer := serve(site, r)
			if tries == 2 || tries == 3 {
				return nil, errors.Join(io.ErrUnexpectedEOF, answer.Body.Close())
			}
			return answer, nil
		})}})
		result := call(t, c, client.Job{Path: "/"})
		time.Sleep(time.Minute)
		if calls := len(site.Provider.Report().Calls); result.State != client.Succeeded || calls != 1 || tries < 5 {
			t.Errorf("%d calls after %d requests: %+v", calls, tries, result)
		}
	})
}

func TestWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := apitest.New(t, apitest.Options{})
		c := connect(t, "http://sluice.test", client.Options{HTTPClient: &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
			return serve(site, r), nil
		})}})
		site.Do("POST", "/v1/jobs", `{"id": "a", "path": "/"}`)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := c.Wait(ctx, client.Ref{ID: "a"}); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}

func TestTenMegabytesEachWay(t *testing.T) {
	const lambdaPayload = 6 << 20
	echo := strictapi.Options{Answer: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })}
	body := bytes.Repeat([]byte{0, 255}, 5<<20)
	for name, bucket := range map[string]*apitest.Bucket{"server": nil, "stack": apitest.NewBucket(t)} {
		t.Run(name, func(t *testing.T) {
			address := apitest.New(t, apitest.Options{Provider: echo, Bucket: bucket, Token: "sesame"}).Run().Listen()
			c := connect(t, address, client.Options{Token: "sesame", HTTPClient: &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
				answer, err := http.DefaultTransport.RoundTrip(r)
				if err == nil && bucket != nil && "http://"+r.URL.Host == address && max(r.ContentLength, answer.ContentLength) > lambdaPayload {
					t.Errorf("%s %s would not fit a Lambda", r.Method, r.URL.Path)
				}
				return answer, err
			})}})
			if result := call(t, c, client.Job{Path: "/", Body: body}); !bytes.Equal(result.Bytes, body) || result.Truncated {
				t.Errorf("%s, with %d bytes", result.State, len(result.Bytes))
			}
		})
	}
}

func TestAFunctionURLIsSignedFor(t *testing.T) {
	var signature http.Header
	o := client.Options{
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "dummy", SecretAccessKey: "dummy", SessionToken: "session"}, nil
		}),
		HTTPClient: &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
			signature = r.Header
			return &http.Response{StatusCode: http.StatusForbidden, Body: io.NopCloser(strings.NewReader(`{"Message": "Forbidden"}`))}, nil
		})},
	}
	_, err := connect(t, "https://abc.lambda-url.eu-west-2.test/", o).Get(t.Context(), client.Ref{ID: "a"})
	if !strings.Contains(signature.Get("Authorization"), "/eu-west-2/lambda/aws4_request") || signature.Get("X-Amz-Security-Token") != "session" {
		t.Errorf("headers %v", signature)
	}
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Message != "Forbidden" {
		t.Error(err)
	}
	for _, address := range []string{"https://no-region.test", "sluice.test", ""} {
		if _, err := client.New(address, o); err == nil {
			t.Errorf("%q was taken", address)
		}
	}
}

func TestLinksNoServiceClient(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil || !bytes.Contains(deps, []byte("signer/v4")) || bytes.Contains(deps, []byte("aws-sdk-go-v2/service/")) {
		t.Errorf("%v\n%s", err, deps)
	}
}
