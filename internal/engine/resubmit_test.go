package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/datadir"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/notify"
	"github.com/sluice/sluice/internal/queue"
)

func TestASecondSubmitterCannotReplaceTheTaskToken(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := embedded.Open(t.Context(), t.TempDir(), nil)
	check(err)
	defer store.Close()
	o, err := datadir.Options(store, datadir.Served)
	check(err)
	o.Config, err = config.Parse("test", []byte("apis: {books: {url: 'http://127.0.0.1', limits: [1/s]}}"))
	check(err)
	o.Announcer = notify.New(nil, notify.Options{}) // it cannot answer a task, so the token stays on record
	e, err := engine.New(o)
	check(err)

	for _, token := range []string{"first", "second"} {
		_, err := e.Producer.Submit(t.Context(), []job.Job{{ID: "a", Method: "GET", Path: "/", ExpiresAt: time.Unix(1, 0), TaskToken: token}}, engine.Submission{})
		check(err)
	}
	messages, err := o.Queue.Receive(t.Context(), 2, time.Hour, 0)
	check(err)
	e.Consumer.Consume(t.Context(), []queue.Message{messages[1]})
	r, err := e.Jobs.Find(t.Context(), job.Ref{ID: "a"})
	check(err)
	if r.State != job.Dead || r.TaskToken != "first" {
		t.Errorf("the job is %s and owes an answer to %q, want dead and the first token", r.State, r.TaskToken)
	}
}
