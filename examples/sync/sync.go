package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"github.com/sluice/sluice/client"
)

// A step is one call of a run. It travels as its job's metadata, so a result says what it is for.
type step struct {
	Run string `json:"run"`
	// A step fetches a Page of contacts, or one Contact's invoices.
	Page    int    `json:"page,omitempty"`
	Contact string `json:"contact,omitempty"`
}

// job has an id that depends only on the step, so submitting it twice makes one call.
func (s step) job() client.Job {
	if s.Page > 0 {
		page := strconv.Itoa(s.Page)
		return client.Job{API: "books", ID: s.Run + "/page/" + page, Path: "/contacts", Query: url.Values{"page": {page}}, Metadata: s}
	}
	return client.Job{API: "books", ID: s.Run + "/invoices/" + s.Contact, Path: "/contacts/" + url.PathEscape(s.Contact) + "/invoices", Metadata: s}
}

// An outcome is what one result adds: rows, further steps, or a failure.
type outcome struct {
	bucket  string
	rows    map[string]json.RawMessage
	next    []step
	failure string
}

// read is the part to change for another API.
func (s step) read(r *client.Result) outcome {
	switch {
	case r.Error != nil:
		return outcome{failure: r.Error.Message}
	case r.State != client.Succeeded || r.Truncated:
		return outcome{failure: "the job was cancelled, or its reply cut short"}
	case s.Page == 0:
		return outcome{bucket: invoices, rows: map[string]json.RawMessage{s.Contact: r.Body}}
	}
	var page struct {
		Contacts []json.RawMessage `json:"contacts"`
		HasMore  bool              `json:"has_more"`
	}
	if err := json.Unmarshal(r.Body, &page); err != nil {
		return outcome{failure: "not a page of contacts: " + err.Error()}
	}
	o := outcome{bucket: contacts, rows: map[string]json.RawMessage{}}
	for _, row := range page.Contacts {
		var contact struct{ ID string }
		if json.Unmarshal(row, &contact) != nil || contact.ID == "" {
			return outcome{failure: "a contact has no id"}
		}
		o.rows[contact.ID] = row
		o.next = append(o.next, step{Run: s.Run, Contact: contact.ID})
	}
	if page.HasMore {
		o.next = append(o.next, step{Run: s.Run, Page: s.Page + 1})
	}
	return o
}

// A syncer copies contacts and their invoices into a database.
type syncer struct {
	sluice *client.Client
	db     *bolt.DB
}

func (y *syncer) start(ctx context.Context, run string) error {
	return y.apply(ctx, run, "", outcome{next: []step{{Run: run, Page: 1}}})
}

// handle takes one announcement. They come at least once and in any order, so
// taking one again changes nothing.
func (y *syncer) handle(ctx context.Context, announcement []byte) error {
	r := new(client.Result)
	s := step{}
	if json.Unmarshal(announcement, r) != nil || json.Unmarshal(r.Metadata, &s) != nil || s.Run == "" {
		return nil // not one of ours
	}
	if r.Omitted {
		var err error
		r, err = y.sluice.Get(ctx, r.Ref)
		if err != nil {
			return err
		}
	}
	return y.apply(ctx, s.Run, r.ID, s.read(r))
}

// apply submits before it stores, and the message is deleted only after both.
// So a crash at any point repeats work and drops none.
func (y *syncer) apply(ctx context.Context, run, id string, o outcome) error {
	jobs := make([]client.Job, len(o.next))
	for i, s := range o.next {
		jobs[i] = s.job()
	}
	for batch := range slices.Chunk(jobs, 250) {
		if _, err := y.sluice.Submit(ctx, batch...); err != nil {
			return fmt.Errorf("submitting what follows %q: %w", id, err)
		}
	}
	return y.db.Update(func(tx *bolt.Tx) error { return store(tx, run, id, o) })
}
