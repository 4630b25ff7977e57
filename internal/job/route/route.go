// Package route makes jobs from events and table rows by filling in templates.
// Whatever an event holds stays a value: it cannot add a path segment, a query
// parameter or a member of a body, unless the template says that it is a whole one.
//
// Start with route.go. compile.go turns a [Spec] into functions that write a job's JSON,
// and template.go fills in placeholders, which path.go and body.go escape.
package route

import (
	"encoding/json"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/plainjson"
)

// A Spec is a route as the user wrote it. Every string outside Match is a
// template, with placeholders such as {detail.order.id}. Only Path is required.
type Spec struct {
	// Match maps dotted event fields to a value, a list of values, a "prefix*"
	// or a nested map. All must match, and an empty Match matches every event.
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
	// reads lists the event fields that placeholders name.
	reads []string
}

// A field is one field of the jobs that a route makes.
type field struct {
	name string
	fill filler
}

// Compile checks all of a Spec that does not depend on the event. The error is
// a *job.Error that names the field.
func Compile(spec Spec) (*Route, error) { return compileSpec(spec, false) }

// CompileForFile is Compile for the rows of a file. Its route also refuses values in a
// path that are only likely to be mistakes. It can afford to, because a file is checked
// whole before anything is sent, and someone is there to mend the template.
func CompileForFile(spec Spec) (*Route, error) { return compileSpec(spec, true) }

func compileSpec(spec Spec, forFile bool) (*Route, error) {
	conditions, err := compileMatch("", spec.Match)
	if err != nil {
		return nil, err
	}

	c := compiler{forFile: forFile, isRead: map[string]bool{}}
	c.addIdentifier("api", spec.API)
	c.addIdentifier("key", spec.Key)
	c.addIdentifier("id", spec.ID)
	c.addKeyword("method", spec.Method)
	c.addPath(spec.Path)
	c.addJSON("query", encodeMap(spec.Query))
	c.addJSON("headers", encodeMap(spec.Headers))
	c.addBody(spec.Body, spec.Headers)
	c.addJSON("cost", spec.Cost)
	c.addKeyword("priority", spec.Priority)
	c.addKeyword("not_before", spec.NotBefore)
	c.addKeyword("expires_at", spec.ExpiresAt)
	c.addJSON("metadata", spec.Metadata)
	if spec.Notify != nil {
		notify, _ := plainjson.Marshal(spec.Notify) // Strings always encode.
		c.addJSON("notify", notify)
	}
	c.addKeyword("task_token", spec.TaskToken)

	if c.err != nil {
		return nil, c.err
	}
	if _, err := job.Parse(c.sample); err != nil {
		return nil, withoutOffset(err)
	}
	return &Route{
		conditions: conditions,
		fields:     c.fields,
		textBody:   c.textBody,
		reads:      c.reads,
	}, nil
}

// Fields returns the event fields that the route's placeholders name, with any
// :path or :segment. See [WithoutSuffix].
func (r *Route) Fields() []string { return slices.Clone(r.reads) }

// Matches reports whether the route applies to an event.
func (r *Route) Matches(event []byte) bool {
	root := gjson.ParseBytes(event)
	for _, c := range r.conditions {
		if !c.matches(root) {
			return false
		}
	}
	return json.Valid(event)
}

// Job returns the checked job that an event makes, whether or not the route matches it.
// The error is a *job.Error.
//
// If the body is text, Job calls contentType to learn how to escape the values in it.
// contentType is given the job with an empty body, and returns the type that is stated
// for it, or "" for none.
func (r *Route) Job(event []byte, contentType func(*job.Job) string) (job.Job, error) {
	if !utf8.Valid(event) || !json.Valid(event) {
		return job.Job{}, &job.Error{Message: "the event is not valid JSON"}
	}
	root := gjson.ParseBytes(event)
	data := []byte{'{'}
	for _, f := range r.fields {
		var err error
		data, err = f.fill(appendName(data, f.name), root)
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
	if jobErr, ok := errors.AsType[*job.Error](err); ok {
		jobErr.Offset = 0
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

// encodeMap returns nil for an empty map, so that the job has no such field.
func encodeMap(m map[string]string) []byte {
	if len(m) == 0 {
		return nil
	}
	data, _ := plainjson.Marshal(m) // Strings always encode.
	return data
}
