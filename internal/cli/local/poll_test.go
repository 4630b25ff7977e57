package local

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/queue"
)

// oneBatch delivers the messages a and b, and records what is deleted.
type oneBatch struct {
	queue.Queue
	deleted []string
}

func (q *oneBatch) Receive(context.Context, int, time.Duration, time.Duration) ([]queue.Message, error) {
	return []queue.Message{{ID: "a", Receipt: "A"}, {ID: "b", Receipt: "B"}}, nil
}

func (q *oneBatch) Delete(_ context.Context, receipts []string) error {
	q.deleted = receipts
	return nil
}

func TestABatchIsDeletedAsLambdaWouldDeleteIt(t *testing.T) {
	both := []string{"A", "B"}
	for _, c := range []struct {
		status         int
		header, answer string
		deleted        []string
	}{
		{200, "", ``, both},
		{200, "", `null`, both},
		{200, "", `{"batchItemFailures": []}`, both},
		{200, "", `{"batchItemFailures": [{"itemIdentifier": "a"}, {"itemIdentifier": "a"}]}`, []string{"B"}},
		{200, "", `{"batchItemFailures": [{"itemIdentifier": "c"}]}`, nil},
		{200, "", `{"batchItemFailures": [{"itemIdentifier": ""}]}`, nil},
		{200, "", `{"batchItemFailures": "a"}`, nil},
		{200, "", `{"errorMessage": "broken"}`, nil},
		{200, "", `Task timed out after 3.00 seconds`, nil},
		{200, "Unhandled", `{}`, nil},
		{502, "", ``, nil},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/2015-03-31/functions/Consumer/invocations" {
				t.Errorf("the function was sought at %s", r.URL.Path)
			}
			w.Header().Set("X-Amz-Function-Error", c.header)
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.answer)
		}))
		consumer, err := Endpoint(server.URL+"/", "Consumer")
		if err != nil {
			t.Fatal(err)
		}
		q := &oneBatch{}
		err = (&Mapping{Queue: q, Log: slog.New(slog.DiscardHandler)}).deliver(t.Context(), consumer)
		if !slices.Equal(q.deleted, c.deleted) || (err != nil) != (c.deleted == nil) {
			t.Errorf("after %d %s: deleted %v with error %v, want %v", c.status, c.answer, q.deleted, err, c.deleted)
		}
		server.Close()
	}
}

func TestTheScheduleKeepsTimeThroughSlowAndFailedRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
		defer cancel()
		start := time.Now()
		var runs []time.Duration
		Schedule(ctx, time.Minute, func(context.Context, []byte) ([]byte, error) {
			runs = append(runs, time.Since(start))
			time.Sleep(10 * time.Second)
			return nil, errors.New("broken")
		}, slog.New(slog.DiscardHandler))
		if want := []time.Duration{0, time.Minute, 2 * time.Minute}; !slices.Equal(runs, want) {
			t.Errorf("it ran at %v, want %v", runs, want)
		}
	})
}
