package limiter_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/limiter"
)

// A pipeListener accepts the connections that it is sent.
type pipeListener chan net.Conn

func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
func (l pipeListener) Close() error   { close(l); return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	conn, ok := <-l
	if !ok {
		return nil, net.ErrClosed
	}
	return conn, nil
}

// overEachProtocol runs test in virtual time, with a real server's reply to one request.
func overEachProtocol(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *limiter.Limiter, io.ReadCloser, context.CancelFunc)) {
	for _, version := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", version), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				protocols := new(http.Protocols)
				protocols.SetHTTP1(version == 1)
				protocols.SetUnencryptedHTTP2(version == 2)
				listener := make(pipeListener)
				server := &http.Server{Handler: handler, Protocols: protocols}
				go func() { _ = server.Serve(listener) }()
				defer server.Close()
				base := &http.Transport{Protocols: protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
					near, far := net.Pipe()
					listener <- far
					return near, nil
				}}
				l := oneAtATime(t, "100/day")
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host, nil)
				resp, err := (&limiter.Transport{Limiter: l, Base: base}).RoundTrip(req)
				must(t, err)
				defer resp.Body.Close()
				test(t, l, resp.Body, cancel)
			})
		})
	}
}

func TestCancellingAFinishedReplyFreesItsPlace(t *testing.T) {
	long := strings.Repeat("fine", 50_000)
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		// text is what can still be read, if that is certain.
		text string
	}{
		"sized": {handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "fine") }},
		"sized and large": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "2000000")
			fmt.Fprint(w, strings.Repeat(long, 10))
		}},
		"chunked": {text: long, handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, long) }},
		"behind its headers": {text: "fine", handler: func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			time.Sleep(49 * time.Millisecond)
			fmt.Fprint(w, "fine")
		}},
		"gzipped": {text: "fine", handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			fmt.Fprint(zipped, "fine")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			overEachProtocol(t, c.handler, func(t *testing.T, l *limiter.Limiter, body io.ReadCloser, cancel context.CancelFunc) {
				cancel()
				if c.text != "" {
					text, err := io.ReadAll(body)
					if err != nil || string(text) != c.text {
						t.Errorf("read %d bytes of %d: %v", len(text), len(c.text), err)
					}
				}
				_ = body.Close()
				expect(t, l, host, 0)
			})
		})
	}
}

func stalls(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, "first")
	w.(http.Flusher).Flush()
	<-r.Context().Done()
}

func TestCancellingAStreamCutsItOffAndKeepsItsPlace(t *testing.T) {
	for _, handler := range []http.HandlerFunc{stalls, stallsWithALength} {
		overEachProtocol(t, handler, func(t *testing.T, l *limiter.Limiter, body io.ReadCloser, cancel context.CancelFunc) {
			start := time.Now()
			cancel()
			text, err := io.ReadAll(body)
			if string(text) != "first" || !errors.Is(err, context.Canceled) || time.Since(start) != 50*time.Millisecond {
				t.Errorf("read %q and %v after %s", text, err, time.Since(start))
			}
			freeAfter(t, l, 2*time.Second)
		})
	}
}

func stallsWithALength(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Length", "100")
	stalls(w, r)
}

// A drainingBody waits, when it is closed, for a stream that only the context ends.
type drainingBody struct {
	io.Reader
	ctx context.Context
}

func (b drainingBody) Close() error {
	<-b.ctx.Done()
	return nil
}

type drainingBase struct{}

func (drainingBase) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: drainingBody{strings.NewReader("more"), req.Context()}}, nil
}

func TestClosingABodyRespectsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host, nil)
		resp, err := (&limiter.Transport{Limiter: oneAtATime(t, "100/day"), Base: drainingBase{}}).RoundTrip(req)
		must(t, err)
		start := time.Now()
		must(t, resp.Body.Close())
		if took := time.Since(start); took != time.Second {
			t.Errorf("closing took %v", took)
		}
	})
}

func TestAReadThatTimesOutKeepsItsPlaceWhateverLengthWasStated(t *testing.T) {
	for _, handler := range []http.HandlerFunc{stalls, stallsWithALength} {
		overEachProtocol(t, handler, func(t *testing.T, l *limiter.Limiter, body io.ReadCloser, _ context.CancelFunc) {
			start := time.Now()
			if _, err := io.ReadAll(body); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != 10*time.Second {
				t.Errorf("%v after %s", err, time.Since(start))
			}
			freeAfter(t, l, 2*time.Second)
		})
	}
}
