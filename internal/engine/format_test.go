package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/formattest"
)

const someInstant = gate.Instant(1_800_000_000_000_000)

func TestAnEnvelopeKeepsItsFormat(t *testing.T) {
	text, want := formattest.Sample(t, "envelope-1.json"), envelope{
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
	task := &task{record: &jobstore.Record{Ref: job.Ref{API: "books", Key: "a", ID: "invoice-42"}, Accepted: someInstant}}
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
	m := queue.Message{Body: formattest.Sample(t, "envelope-1.json")}
	if err := json.Unmarshal(formattest.Sample(t, "letter-1.json"), &m.Attributes); err != nil {
		t.Fatal(err)
	}
	want := DeadLetter{
		Ref:     job.Ref{API: "books", Key: "a", ID: "invoice-42"},
		Failure: job.Failure{Code: "rejected", Message: "422 Unprocessable Entity"}, Died: someInstant.Time(), Body: m.Body,
	}
	if got := ReadDeadLetter(m); !reflect.DeepEqual(got, want) {
		t.Errorf("read as %+v", got)
	}
	dlq := new(outbox)
	e := &Engine{o: Options{DLQ: dlq, Log: slog.New(slog.DiscardHandler)}}
	if err := e.sendLetter(t.Context(), want); err != nil || !reflect.DeepEqual(dlq.sent, []queue.Outgoing{{Body: m.Body, Attributes: m.Attributes}}) {
		t.Errorf("written as %+v, %v", dlq.sent, err)
	}
}

func TestThePermitsShareKeepsItsFormat(t *testing.T) {
	if got, err := readShare(formattest.Sample(t, "share-1.json")); err != nil || got.Next != someInstant {
		t.Errorf("read as %+v, %v", got, err)
	}
	text, _ := json.Marshal(shareNote{Format: permitFormat, Next: someInstant})
	formattest.Written(t, "share-1.json", text)
	if _, err := readShare([]byte(`{"v":2}`)); err == nil {
		t.Error("a later format was read")
	}
}

func TestAPermitKeepsItsFormat(t *testing.T) {
	none := []gate.Limit{}
	issued := permitNote{Format: 1, API: "books", Permit: &permit.Permit{
		Request: permit.Request{
			Own: control.Terms{Limits: none, Concurrency: 1}, Shared: control.Terms{Limits: none, Concurrency: 2}, Changed: 3,
			Key: "a", Method: "POST", Path: "/invoices", Costs: map[string]int64{"tokens": 4}, Urgent: true,
			Endpoint: "images", Caller: "caller", Notice: 5, Hold: 6, Tracked: true,
		},
		Lease: "lease", Issued: 7, Expires: 8, Ends: 9, Lead: 10, Probe: true,
		Grants: []permit.Grant{{Shared: true, Control: "text", At: 11, Positions: []control.Position{{Spent: 12, Left: 13, InFlightCost: 14}}}},
	}}
	returned := permitNote{Format: 1, API: "books", ReturnedTo: "worker"}
	for name, want := range map[string]permitNote{"permit-1.json": issued, "permit-1-returned.json": returned} {
		text, _ := json.Marshal(want)
		formattest.Written(t, name, text)
		var got permitNote
		err := json.Unmarshal(formattest.Sample(t, name), &got)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is read as %+v, %v", name, got, err)
		}
	}
}

func TestEveryStoredFieldIsPinned(t *testing.T) {
	formattest.Pinned[envelope](t, "envelope-1.json")
	formattest.Pinned[shareNote](t, "share-1.json")
	formattest.Pinned[permitNote](t, "permit-1.json", "permit-1-returned.json")
}
