package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/queue"
)

const someInstant = gate.Instant(1_800_000_000_000_000)

func sample(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimSpace(text)
}

func TestAnEnvelopeKeepsItsFormat(t *testing.T) {
	text, want := sample(t, "envelope-1.json"), envelope{
		Format: 1, Accepted: someInstant, Digest: "abc", Again: true, Turn: true, Trace: "00-trace",
		Body: &storedBody{Blob: "jobs/1", Kind: job.JSONBody, Costs: map[string]int64{"tokens": 9}},
		Job:  job.Job{API: "books", Key: "a", ID: "invoice-42", Method: "POST", Path: "/invoices"},
	}
	if got := want.encode(); !bytes.Equal(got, text) {
		t.Errorf("written as %s", got)
	}
	if got, err := openEnvelope(text); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
	for text, want := range map[string]error{`{"sluice":2,"job":7}`: errLaterFormat, `{"path":"/"}`: errForeign, `text`: errForeign} {
		if _, err := openEnvelope([]byte(text)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", text, err, want)
		}
	}
}

// A job that is in flight during an upgrade must keep its key.
func TestAnIdempotencyKeyKeepsItsFormat(t *testing.T) {
	task := &task{record: &ledger.Record{Ref: job.Ref{API: "books", Key: "a", ID: "invoice-42"}, Accepted: someInstant}}
	if got := task.request(nil).IdempotencyKey; got != "3781147961a3a9e6693490601138db22" {
		t.Errorf("got %s", got)
	}
}

type outbox struct {
	queue.Queue
	sent []queue.Outgoing
}

func (o *outbox) Send(_ context.Context, messages []queue.Outgoing) error {
	o.sent = append(o.sent, messages...)
	return nil
}

func TestADeadLetterKeepsItsFormat(t *testing.T) {
	m := queue.Message{Body: sample(t, "envelope-1.json")}
	if err := json.Unmarshal(sample(t, "letter-1.json"), &m.Attributes); err != nil {
		t.Fatal(err)
	}
	want := Letter{
		Ref:     job.Ref{API: "books", Key: "a", ID: "invoice-42"},
		Failure: job.Failure{Code: "rejected", Message: "422 Unprocessable Entity"}, Died: someInstant.Time(), Body: m.Body,
	}
	if got := ReadLetter(m); !reflect.DeepEqual(got, want) {
		t.Errorf("read as %+v", got)
	}
	dlq := new(outbox)
	e := &Engine{o: Options{DLQ: dlq, Log: slog.New(slog.DiscardHandler)}}
	if err := e.sendLetter(t.Context(), want); err != nil || !reflect.DeepEqual(dlq.sent, []queue.Outgoing{{Body: m.Body, Attributes: m.Attributes}}) {
		t.Errorf("written as %+v, %v", dlq.sent, err)
	}
}

func TestThePermitsShareKeepsItsFormat(t *testing.T) {
	if got, err := readShare(sample(t, "share-1.json")); err != nil || got.Next != someInstant {
		t.Errorf("read as %+v, %v", got, err)
	}
	if _, err := readShare([]byte(`{"v":2}`)); err == nil {
		t.Error("a later format was read")
	}
}
