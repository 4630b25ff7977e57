// Package route makes jobs from events and table rows by filling in templates.
// Whatever an event holds stays a value: it cannot add a path segment, a query
// parameter or a member of a body, unless the template asks for a whole one.
package route

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// A Spec is a route as the user wrote it. Every string outside Match is a
// template, with placeholders such as {detail.order.id}. Only Path is required.
type Spec struct {
	// Match maps dotted event fields to a value, a list of values, a "prefix*"
	// or a nested map. All must hold; an empty Match takes every event.
	Match map[string]any

	API, Key, ID, Method, Path string
	Query, Headers             map[string]string
	// Body and Metadata are any JSON value. Cost is a number, a template, or an
	// object of those.
	Body, Metadata, Cost json.RawMessage

	Priority, NotBefore, ExpiresAt, TaskToken string
	Notify                                    []string
}

// A Route is a compiled Spec. It is safe for concurrent use.
type Route struct {
	conditions []condition
	fields     []field
	textBody   *textBody
	reads      []string
}

// A field is one field of the jobs that a route makes.
type field struct {
	name  string
	value value
}

// Compile checks all of a Spec that does not depend on the event. The error is
// a *job.Error that names the field.
func Compile(s Spec) (*Route, error) { return compileSpec(s, false) }

// CompileForFile is Compile for a file, which is checked whole before anything is
// sent, with someone there to mend the template. So its route also refuses the
// values in a path that are only likely to be mistakes.
func CompileForFile(s Spec) (*Route, error) { return compileSpec(s, true) }

func compileSpec(s Spec, forFile bool) (*Route, error) {
	conditions, err := compileMatch("", s.Match)
	if err != nil {
		return nil, err
	}
	c := compiler{forFile: forFile, isRead: map[string]bool{}}
	c.name("api", s.API)
	c.name("key", s.Key)
	c.name("id", s.ID)
	c.text("method", s.Method)
	c.path(s.Path)
	c.json("query", encodeMap(s.Query))
	c.json("headers", encodeMap(s.Headers))
	c.body(s.Body, s.Headers)
	c.json("cost", s.Cost)
	c.text("priority", s.Priority)
	c.text("not_before", s.NotBefore)
	c.text("expires_at", s.ExpiresAt)
	c.json("metadata", s.Metadata)
	if s.Notify != nil {
		c.json("notify", encodeList(s.Notify))
	}
	c.text("task_token", s.TaskToken)
	if c.err != nil {
		return nil, c.err
	}
	if _, err := job.Parse(c.sample); err != nil {
		return nil, withoutOffset(err)
	}
	return &Route{conditions: conditions, fields: c.fields, textBody: c.textBody, reads: c.reads}, nil
}

// Fields returns the event fields that the route's placeholders name, with any
// :path or :segment. See [WithoutSuffix].
func (r *Route) Fields() []string { return slices.Clone(r.reads) }

// Matches reports whether the route takes an event.
func (r *Route) Matches(event []byte) bool {
	root := gjson.ParseBytes(event)
	for _, c := range r.conditions {
		if !c.holds(root) {
			return false
		}
	}
	return json.Valid(event)
}

// Job returns the checked job that an event makes, whether or not the route
// matches it. If the body is text, contentType is asked which type is stated for the
// job, or "" for none, and sees all of it but that text. The error is a *job.Error.
func (r *Route) Job(event []byte, contentType func(*job.Job) string) (job.Job, error) {
	if !utf8.Valid(event) || !json.Valid(event) {
		return job.Job{}, &job.Error{Message: "the event is not valid JSON"}
	}
	root := gjson.ParseBytes(event)
	data := []byte{'{'}
	for _, f := range r.fields {
		var err error
		data, err = f.value(appendName(data, f.name), root)
		if err != nil {
			return job.Job{}, fieldError(f.name, err)
		}
	}
	j, err := job.Parse(append(data, '}'))
	if err != nil || r.textBody == nil {
		return j, withoutOffset(err)
	}
	body, err := r.textBody.fill(root, contentType(&j))
	if err != nil {
		return job.Job{}, fieldError("body", err)
	}
	j.Body = []byte(body)
	return j, j.Check()
}

func fieldError(name string, err error) error {
	if errors.Is(err, job.ErrTooLarge) {
		return job.TooLarge(name, "the template makes more than %d MiB", job.MaxBody>>20)
	}
	return &job.Error{Field: name, Message: err.Error()}
}

// withoutOffset drops an offset into JSON that the user never saw.
func withoutOffset(err error) error {
	if fault, ok := errors.AsType[*job.Error](err); ok {
		fault.Offset = 0
	}
	return err
}

// appendName starts the next member of the object that dst ends in.
func appendName(dst []byte, name string) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	return append(job.AppendString(dst, name), ':')
}

func encodeMap(m map[string]string) []byte {
	if len(m) == 0 {
		return nil
	}
	data := []byte{'{'}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		data = job.AppendString(appendName(data, name), m[name])
	}
	return append(data, '}')
}

func encodeList(list []string) []byte {
	data := []byte{'['}
	for i, s := range list {
		if i > 0 {
			data = append(data, ',')
		}
		data = job.AppendString(data, s)
	}
	return append(data, ']')
}
