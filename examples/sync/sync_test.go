package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	bolt "go.etcd.io/bbolt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/notify"
	"github.com/sluice/sluice/internal/testkit/apitest"
)

// books has three pages of two contacts. One page is too large to announce, and
// one contact's invoices are refused.
func books(w http.ResponseWriter, r *http.Request) {
	page, _ := strconv.Atoi(r.URL.Query().Get("page"))
	switch {
	case page > 0:
		fmt.Fprintf(w, `{"contacts": [{"id": "a %d"}, {"id": "b%[1]d", "note": %q}], "has_more": %t}`, page, strings.Repeat("x", page%2*4096), page < 3)
	case strings.Contains(r.URL.Path, "b2"):
		w.WriteHeader(http.StatusNotFound)
	default:
		fmt.Fprint(w, `[{"total": 12.50}]`)
	}
}

var errCrash = errors.New("crashed")

// A flakyQueue delivers every announcement twice, and fails every fourth delete.
type flakyQueue struct {
	messages chan string
	deletes  int
}

func (q *flakyQueue) Announce(_ context.Context, _ []string, _ string, result job.Result, _, _ string) error {
	return notify.Message{Result: result}.Deliver(2048, func(text []byte) error {
		q.messages <- string(text)
		q.messages <- string(text)
		return nil
	})
}

func (q *flakyQueue) ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error) {
	body := <-q.messages
	return &sqs.ReceiveMessageOutput{Messages: []types.Message{{Body: &body, ReceiptHandle: &body}}}, nil
}

func (q *flakyQueue) DeleteMessage(_ context.Context, in *sqs.DeleteMessageInput, _ ...func(*sqs.Options)) (*sqs.DeleteMessageOutput, error) {
	q.deletes++
	if q.deletes%4 == 0 {
		q.messages <- *in.ReceiptHandle
		return nil, errCrash
	}
	return &sqs.DeleteMessageOutput{}, nil
}

func TestASyncSurvivesCrashesAndRepeats(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	config, err := os.ReadFile("sluice.yaml")
	must(err)
	results := &flakyQueue{messages: make(chan string, 100)}
	site := apitest.New(t, apitest.Options{
		Config: string(config), Provider: strictapi.Options{Answer: http.HandlerFunc(books)},
		Adjust: func(o *engine.Options) { o.Announcer = results },
	}).Run()
	sluice, err := client.New(site.Listen(), client.Options{})
	must(err)
	db, err := bolt.Open(filepath.Join(t.TempDir(), "sync.db"), 0o600, nil)
	must(err)
	defer db.Close()

	for err = errCrash; errors.Is(err, errCrash); {
		err = (&syncer{sluice, db}).run(t.Context(), "monday", results, "results")
	}
	if err == nil || !strings.HasPrefix(err.Error(), "monday/invoices/b2: ") || strings.Contains(err.Error(), "\n") {
		t.Errorf("the run ended with %v, want the one failure", err)
	}
	must(db.View(func(tx *bolt.Tx) error {
		people := tx.Bucket([]byte(contacts))
		bills := tx.Bucket([]byte(invoices))
		if people.Stats().KeyN != 6 || bills.Stats().KeyN != 5 || len(people.Get([]byte("b3"))) < 4096 || string(bills.Get([]byte("a 3"))) != `[{"total":12.50}]` {
			t.Errorf("%d contacts and %d lists of invoices, one of them %s", people.Stats().KeyN, bills.Stats().KeyN, bills.Get([]byte("a 3")))
		}
		return nil
	}))
	if calls := len(site.Provider.Report().Calls); calls != 9 {
		t.Errorf("%d calls, want one for each of 3 pages and 6 contacts", calls)
	}
}
