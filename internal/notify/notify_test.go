package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
)

var done = job.Result{ID: "42", API: "books", State: job.Succeeded, Attempts: 1, Status: 201, Body: json.RawMessage(`{"total": 12.50}`)}

// A recorder is AWS and every webhook. A webhook's path says how it answers.
type recorder struct {
	mu     sync.Mutex
	calls  []string
	header http.Header
	body   string
}

func (r *recorder) record(call string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, call)
	if strings.Contains(call, "planted") {
		return fmt.Errorf("%s was refused", call)
	}
	return nil
}

func (r *recorder) SendMessage(_ context.Context, to string, _ Message) error {
	return r.record("sqs " + to)
}
func (r *recorder) PutEvent(_ context.Context, to string, _ Message) error {
	return r.record("bus " + to)
}
func (r *recorder) AnswerTask(_ context.Context, to string, _ Message) error {
	return r.record("task " + to)
}

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := r.record("post " + req.URL.String()); err != nil {
		return nil, err
	}
	body, _ := io.ReadAll(req.Body)
	out := httptest.NewRecorder()
	switch {
	case req.URL.Path == "/silent":
		<-req.Context().Done()
	case req.URL.Path == "/moved":
		http.Redirect(out, req, "/ok", http.StatusTemporaryRedirect)
	case req.URL.Path == "/small" && len(body) > 1000:
		out.WriteHeader(http.StatusRequestEntityTooLarge)
	default:
		r.header = req.Header
		r.body = string(body)
	}
	return out.Result(), req.Context().Err()
}

func (r *recorder) announcer(targets map[string]config.Target) *Announcer {
	return New(targets, Options{AWS: r, Transport: r, Now: func() time.Time { return time.Unix(1_800_000_000, 0) }})
}

// The signatures were computed with Python's hmac module.
func TestWebhooksAreSigned(t *testing.T) {
	const (
		first  = "v1,yW1ZyeMsRrNubK95YLkFyYIPwrGnt8rss9zUoUKf4RI="
		second = "v1,ThepcXtw6a/hoIbQm6njX25/xQ3ZrcvDBmarHzKpnNI="
		raw    = "v1,cK6hS1787sdvq4ISBK2OB+hm1yBxNlDFYWWMyXGCfe4="
	)
	for secret, want := range map[string]string{
		"whsec_Zmlyc3Qga2V5": first,
		"Zmlyc3Qga2V5":       first,
		"whsec_Zmlyc3Qga2V5 whsec_c2Vjb25kIGtleQ==": first + " " + second,
		"not base64!": raw,
	} {
		r := new(recorder)
		a := r.announcer(map[string]config.Target{"hook": {Webhook: "https://hook.test/ok", Secret: secret}})
		if err := a.Announce(t.Context(), []string{"hook"}, "", done, "id-1", ""); err != nil {
			t.Fatal(err)
		}
		if r.body != `{"type":"job.succeeded","id":"42","api":"books","state":"succeeded","attempts":1,"status":201,"body":{"total":12.50}}` {
			t.Errorf("body %s", r.body)
		}
		if h := r.header; h.Get("Webhook-Signature") != want || h.Get("Webhook-Id") != "id-1" || h.Get("Webhook-Timestamp") != "1800000000" {
			t.Errorf("with %q: %v", secret, h)
		}
	}
}

func TestEveryTargetIsTriedAndNoErrorLeaks(t *testing.T) {
	t.Setenv("SLUICE_TEST_URL", "https://hook.test/planted-path")
	synctest.Test(t, func(t *testing.T) {
		r := new(recorder)
		a := r.announcer(map[string]config.Target{
			"a-silent": {Webhook: "https://hook.test/silent"},
			"bad-key":  {Webhook: "https://hook.test/ok", Secret: "whsec_planted!"},
			"bad-url":  {Webhook: "${env:SLUICE_TEST_URL}%zz"},
			"down":     {Webhook: "${env:SLUICE_TEST_URL}"},
			"moved":    {Webhook: "https://hook.test/moved"},
			"unset":    {SQS: "${env:SLUICE_TEST_UNSET}"},
			"queue":    {SQS: "q"},
			"events":   {EventBridge: "b"},
			"unnamed":  {SQS: "never"},
		})
		failing := []string{"a-silent", "bad-key", "bad-url", "down", "gone", "moved", "unset"}
		start := time.Now()
		err := a.Announce(t.Context(), append(failing, "queue", "events", "queue"), "planted-token", done, "id", "")
		if time.Since(start) != announceTimeout || !errors.Is(err, errUnknownTarget) || strings.Contains(err.Error(), "planted") {
			t.Fatalf("after %v: %v", time.Since(start), err)
		}
		lines := strings.Split(err.Error(), "\n")
		if len(lines) != len(failing)+1 {
			t.Fatal(err)
		}
		for i, name := range failing {
			if !strings.HasPrefix(lines[i], "target "+name+": ") {
				t.Errorf("want %s, got %s", name, lines[i])
			}
		}
		slices.Sort(r.calls)
		want := []string{
			"bus b", "post https://hook.test/moved", "post https://hook.test/planted-path",
			"post https://hook.test/silent", "sqs q", "task planted-token",
		}
		if !slices.Equal(r.calls, want) {
			t.Errorf("calls %q", r.calls)
		}
	})
}

func TestAWebhookThatAnswers413GetsNoBody(t *testing.T) {
	r := new(recorder)
	result := done
	result.Body = nil
	result.BodyBase64 = make([]byte, 1000)
	a := r.announcer(map[string]config.Target{"hook": {Webhook: "https://hook.test/small"}})
	err := a.Announce(t.Context(), []string{"hook"}, "", result, "books/a.b", "s3://b/k")
	if err != nil || !strings.HasSuffix(r.body, `"status":201,"body_omitted":true,"body_location":"s3://b/k"}`) {
		t.Errorf("%v: %s", err, r.body)
	}
	if id := r.header.Get("Webhook-Id"); !plainIDPattern.MatchString(id) || id == PlainID("books/a.c") {
		t.Errorf("id %q", id)
	}
}

func TestDeliverDropsOnlyWhatItMust(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	m := Message{Result: job.Result{
		Body: json.RawMessage(`"` + long + `"`), Headers: map[string]string{"A": long},
		Metadata: json.RawMessage(`"` + long + `"`), Error: &job.Failure{Message: long},
	}}
	for limit, dropped := range map[int]int{41_000: 0, 31_000: 1, 21_000: 2, 11_000: 3, 2_000: 3} {
		var got string
		err := m.Deliver(limit, func(text []byte) error { got = string(text); return nil })
		if err != nil || len(got) > limit || strings.Count(got, `_omitted":true`) != dropped || strings.Contains(got, "body_location") {
			t.Errorf("limit %d: %d bytes, %v", limit, len(got), err)
		}
	}
	if err := m.Deliver(10, func([]byte) error { return nil }); !errors.Is(err, ErrTooLarge) || m.Result.Error.Message != long {
		t.Errorf("with no room: %v", err)
	}
}
