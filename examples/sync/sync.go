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
		return client.Job{
			API:      "books",
			ID:       s.Run + "/page/" + page,
			Path:     "/contacts",
			Query:    url.Values{"page": {page}},
			Metadata: s,
		}
	}
	return client.Job{
		API:      "books",
		ID:       s.Run + "/invoices/" + s.Contact,
		Path:     "/contacts/" + url.PathEscape(s.Contact) + "/invoices",
		Metadata: s,
	}
}

// An outcome is what one result adds: rows, further steps, or a failure.
type outcome struct {
	bucket  string
	rows    map[string]json.RawMessage
	next    []step
	failure string
}

// read is the part to change for another API.
func (s step) read(result *client.Result) outcome {
	switch {
	case result.Error != nil:
		return outcome{failure: result.Error.Message}
	case result.State != client.Succeeded || result.Truncated:
		return outcome{failure: "the job was cancelled, or its reply cut short"}
	case s.Page == 0:
		return outcome{bucket: invoices, rows: map[string]json.RawMessage{s.Contact: result.Body}}
	}

	var page struct {
		Contacts []json.RawMessage `json:"contacts"`
		HasMore  bool              `json:"has_more"`
	}
	if err := json.Unmarshal(result.Body, &page); err != nil {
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

func (s *syncer) start(ctx context.Context, run string) error {
	return s.apply(ctx, run, "", outcome{next: []step{{Run: run, Page: 1}}})
}

// handle stores one announced result. Results come at least once and in any order, so
// handling one again changes nothing.
func (s *syncer) handle(ctx context.Context, announcement []byte) error {
	result := new(client.Result)
	var from step
	if json.Unmarshal(announcement, result) != nil || json.Unmarshal(result.Metadata, &from) != nil || from.Run == "" {
		return nil // not one of ours
	}
	if result.Omitted {
		var err error
		result, err = s.sluice.Get(ctx, result.Ref)
		if err != nil {
			return err
		}
	}
	return s.apply(ctx, from.Run, result.ID, from.read(result))
}

// apply submits before it stores, and the message is deleted only after both.
// So a crash at any point repeats work and drops none.
func (s *syncer) apply(ctx context.Context, run, id string, o outcome) error {
	jobs := make([]client.Job, len(o.next))
	for i, next := range o.next {
		jobs[i] = next.job()
	}
	for batch := range slices.Chunk(jobs, 250) {
		if _, err := s.sluice.Submit(ctx, batch...); err != nil {
			return fmt.Errorf("submitting what follows %q: %w", id, err)
		}
	}
	return s.db.Update(func(tx *bolt.Tx) error { return store(tx, run, id, o) })
}
