package upstream

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
)

func TestAWriteThatWorkedIsDoneWhateverItsBody(t *testing.T) {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	fmt.Fprint(zip, `{"id": 1}`)
	zip.Close()
	for name, c := range map[string]struct {
		header http.Header
		body   string
		want   string
		damage reply.Damage
	}{
		"plain, labelled gzip": {http.Header{"Content-Encoding": {"GZIP"}}, `{"id": 1}`, `{"id": 1}`, reply.Intact},
		"empty, labelled gzip": {http.Header{"Content-Encoding": {"gzip"}}, "", "", reply.Intact},
		"half a gzip":          {http.Header{"Content-Encoding": {"gzip"}}, zipped.String()[:15], "", reply.Undecodable},
		"whole, but too short": {http.Header{"Content-Length": {"99"}, "Content-Type": {"application/json"}}, `{"id": 1}`, `{"id": 1}`, reply.Intact},
		"shorter than it says": {http.Header{"Content-Length": {"99"}}, `{"id"`, "", reply.BrokenOff},
	} {
		s := newServer(t, plain, func(w http.ResponseWriter, _ *http.Request) {
			for name, values := range c.header {
				w.Header()[name] = values
			}
			w.WriteHeader(http.StatusCreated)
			fmt.Fprint(w, c.body)
		})
		client, _ := s.client(t)
		r := send(t, client, newCall(t, s.URL))
		if r.Verdict.Effect != reply.Done || r.Damage != c.damage || string(r.Body) != c.want {
			t.Errorf("%s: %+v", name, r)
		}
	}
}

func TestCredentialsAreRenewedByTheVerdictAndNotByTheStatus(t *testing.T) {
	tokens := 0
	c := fakeClient(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/token":
			tokens++
			fmt.Fprintf(w, "access_token=access-token-%d&expires_in=3600", tokens)
		case "/v2/expired":
			w.Header().Set("X-Error", "expired")
		case "/v2/scope":
			w.Header().Set("X-Error", "scope")
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	is := func(word string) reply.Match {
		return reply.Match{Tests: []reply.Test{{Source: reply.Source{Header: "X-Error"}, Patterns: []string{word}}}}
	}
	call := newCall(t, "https://api.test")
	call.API.Auth.OAuth2 = &config.OAuth2{TokenURL: "https://id.test/token", ClientID: "a", ClientSecret: "b"}
	call.API.Replies.Cases = []reply.Case{
		{When: is("expired"), Outcome: reply.Fail, Fault: new(reply.Credentials)},
		{When: is("scope"), Fault: new(reply.JobFault)},
	}
	for _, step := range []struct {
		path    string
		renewed bool
		tokens  int
	}{{"/fine", false, 1}, {"/scope", false, 1}, {"/expired", true, 2}} {
		call.Job.Path = step.path
		if r := send(t, c, call); r.Renewed != step.renewed || tokens != step.tokens {
			t.Errorf("%s: renewed %v, with %d tokens", step.path, r.Renewed, tokens)
		}
	}
}

func TestRunningOutOfSocketsIsOurOwnFault(t *testing.T) {
	for errno, want := range map[syscall.Errno]reply.Fault{
		syscall.EMFILE: reply.Local, syscall.EADDRNOTAVAIL: reply.Local, syscall.ECONNREFUSED: reply.Outage,
	} {
		c := New(Options{Connect: func(context.Context, *url.URL) (Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("socket", errno)}
		}})
		_, err := c.Prepare(t.Context(), newCall(t, "https://api.test"))
		if v := reply.ReadError(err, false); v.Fault != want {
			t.Errorf("%v: %+v", errno, v)
		}
		c.Close()
	}
}

// A suspended process finds, when it goes on, that its clock has jumped.
func TestACallThatTheProcessSleptThroughIsNotTheAPIsFault(t *testing.T) {
	for name, c := range map[string]struct {
		asleep, replyAfter time.Duration
		want               reply.Verdict
	}{
		"the reply is waiting":  {time.Hour, resumeGrace / 2, reply.Verdict{Outcome: reply.OK, Effect: reply.Done}},
		"the reply is lost":     {time.Hour, time.Hour, reply.Verdict{Outcome: reply.Retry, Effect: reply.Unknown, Fault: reply.Local}},
		"the process was awake": {0, resumeGrace / 2, reply.Verdict{Outcome: reply.Retry, Effect: reply.Unknown, Fault: reply.Outage}},
	} {
		synctest.Test(t, func(t *testing.T) {
			call := newCall(t, "https://api.test")
			began := time.Now()
			client := fakeClient(t, func(_ http.ResponseWriter, r *http.Request) {
				select {
				case <-time.After(call.API.Timeout + c.replyAfter):
				case <-r.Context().Done():
				}
			})
			client.now = func() time.Time {
				if time.Since(began) < call.API.Timeout {
					return time.Now()
				}
				return time.Now().Add(c.asleep)
			}
			v := send(t, client, call).Verdict
			if v.Outcome != c.want.Outcome || v.Effect != c.want.Effect || v.Fault != c.want.Fault {
				t.Errorf("%s: %+v", name, v)
			}
		})
	}
}

func TestAProxyThatRefusesATunnelBlocksEveryJob(t *testing.T) {
	for status, want := range map[int]reply.Fault{407: reply.Blocked, 403: reply.Blocked, 502: reply.Outage} {
		proxy := newServer(t, plain, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		c, _ := proxy.client(t)
		c.pool.proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }
		_, err := c.Prepare(t.Context(), newCall(t, "https://api.test"))
		v := reply.ReadError(err, false)
		if v.Fault != want || v.Effect != reply.NotDone || !strings.Contains(v.Reason, http.StatusText(status)) || errors.Is(err, ErrBadJob) {
			t.Errorf("%d: %+v", status, v)
		}
	}
}

func TestAChunkedBodyThatBreaksOffIsNotWhole(t *testing.T) {
	s := newServer(t, plain, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `{"status": "pulling"}`)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	c, _ := s.client(t)
	if r := send(t, c, newCall(t, s.URL)); r.Verdict.Effect != reply.Unknown {
		t.Errorf("%+v", r)
	}
}

func TestAJobThatWasRefusedLetsAnotherTestTheNewToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var paths []string
		c := fakeClient(t, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			paths = append(paths, path.Base(r.URL.Path))
			switch r.URL.Path {
			case "/token":
				fmt.Fprintf(w, "access_token=access-token-%d&expires_in=3600", len(paths))
			case "/v2/odd":
				w.WriteHeader(http.StatusUnauthorized)
			default:
				w.WriteHeader(http.StatusNotFound) // which shows the token to be good
			}
		})
		plain := newCall(t, "https://api.test")
		plain.API.Auth.OAuth2 = &config.OAuth2{TokenURL: "https://id.test/token", ClientID: "a", ClientSecret: "b"}
		odd := plain
		odd.Job = &job.Job{ID: "2", Method: http.MethodGet, Path: "/odd"}
		send(t, c, plain)
		send(t, c, odd)
		var both sync.WaitGroup
		both.Go(func() { send(t, c, odd) })
		time.Sleep(50 * time.Millisecond)
		both.Go(func() { send(t, c, plain) })
		both.Wait()
		if got := strings.Join(paths[:6], " "); got != "token a odd token a odd" {
			t.Errorf("the calls were: %s", got)
		}
	})
}
