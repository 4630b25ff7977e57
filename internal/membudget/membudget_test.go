package membudget

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// An echo answers with the body. If gate is set, a large one waits until that is closed.
type echo struct {
	gate  chan struct{}
	inUse atomic.Int64
}

func (e *echo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := ReadAll(r.Context(), r.Body)
	if errors.Is(err, ErrBusy) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	e.inUse.Add(int64(len(body)))
	defer e.inUse.Add(-int64(len(body)))
	if len(body) > maxMedium && e.gate != nil {
		<-e.gate
	}
	_, _ = w.Write(body)
}

func post(h http.Handler, body io.Reader) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", body))
	return w
}

func text(size int) string { return strings.Repeat("0123456789", size/10+1)[:size] }

func TestBodiesAndAnswersArriveWhole(t *testing.T) {
	dir := t.TempDir()
	b := New(dir)
	for _, size := range []int{0, maxSmall, maxSmall + 1, maxMedium + 1} {
		if got := post(b.Wrap(&echo{}), strings.NewReader(text(size))).Body.String(); got != text(size) {
			t.Errorf("%d bytes came back as %d", size, len(got))
		}
	}
	left, err := os.ReadDir(dir)
	if err != nil || len(left) > 0 || !b.disk.TryAcquire(maxOnDisk) || !b.large.TryAcquire(largePool) || !b.medium.TryAcquire(mediumPool) {
		t.Errorf("something is still in use: %v, %v", left, err)
	}
}

func TestLargeRequestsWaitWhileSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = largePool/3 + 1
		e := &echo{gate: make(chan struct{})}
		h := New(t.TempDir()).Wrap(e)
		statuses := make(chan int)
		body := text(size)
		send := func() { statuses <- post(h, strings.NewReader(body)).Code }
		for range 3 {
			go send()
		}
		synctest.Wait()
		if inUse := e.inUse.Load(); inUse != 2*size {
			t.Errorf("%d bytes are in use, want two bodies of %d", inUse, size)
		}
		began := time.Now()
		for _, size := range []int{10, maxMedium} {
			if w := post(h, strings.NewReader(text(size))); w.Body.Len() != size || time.Since(began) != 0 {
				t.Errorf("%d bytes got %d after %v", size, w.Code, time.Since(began))
			}
		}
		if status := <-statuses; status != http.StatusServiceUnavailable || time.Since(began) != maxWait {
			t.Errorf("the third got %d after %v", status, time.Since(began))
		}
		go send()
		synctest.Wait()
		close(e.gate)
		for range 3 {
			if status := <-statuses; status != http.StatusOK {
				t.Errorf("got %d once there was room", status)
			}
		}
	})
}

// A stalledClient never reads its answer.
type stalledClient struct {
	http.ResponseWriter
	gone chan struct{}
}

func (c stalledClient) Write([]byte) (int, error) {
	<-c.gone
	return 0, io.ErrClosedPipe
}

func TestSlowClientsHoldNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(t.TempDir())
		h := b.Wrap(&echo{})
		unfinished, sender := io.Pipe()
		defer sender.Close()
		go post(h, unfinished)
		if _, err := io.WriteString(sender, text(2*maxMedium)); err != nil {
			t.Fatal(err)
		}
		reader := stalledClient{httptest.NewRecorder(), make(chan struct{})}
		defer close(reader.gone)
		go h.ServeHTTP(reader, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(text(2*maxMedium))))
		synctest.Wait()
		if !b.large.TryAcquire(largePool) {
			t.Fatal("a slow client holds memory")
		}
		b.large.Release(largePool)
	})
}

func TestWithNoRoomOnDiskABodyIsRefusedAndAnAnswerIsSent(t *testing.T) {
	b := New(t.TempDir())
	b.disk.TryAcquire(maxOnDisk - 2*maxSmall)
	body := strings.NewReader(text(maxMedium))
	if w := post(b.Wrap(&echo{}), body); w.Code != http.StatusServiceUnavailable || body.Len() != 0 {
		t.Errorf("got %d, with %d bytes unread", w.Code, body.Len())
	}
	answer := []byte(text(4 * maxSmall))
	w := post(b.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(answer[:maxSmall+1])
		_, _ = w.Write(answer[maxSmall+1:])
	})), nil)
	if !bytes.Equal(w.Body.Bytes(), answer) {
		t.Errorf("the answer of %d bytes came as %d, or out of order", len(answer), w.Body.Len())
	}
}
