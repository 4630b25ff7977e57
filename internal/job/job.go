// Package job defines the work that users hand to Sluice and the result that
// they get back, and reads both from the forms in which people write them.
//
// Start with job.go and result.go for the types. parse.go reads a job from JSON,
// check.go validates it, and encode.go writes the form that is stored. A new field of
// a job goes in all of those but result.go.
package job

import (
	"encoding/json"
	"net/http"
	"time"
)

// A Job is one call to make.
type Job struct {
	API, Key, ID string

	Method string
	// Path is relative to the API's url, and may carry a query.
	Path    string
	Query   []Param
	Headers map[string]string
	Body    []byte
	Kind    BodyKind
	// HeaderSpellings maps a header's canonical name, which is its name in Headers,
	// to the name as it was written, where the two differ.
	HeaderSpellings map[string]string

	// Cost holds named amounts; a bare number is named "cost".
	Cost map[string]int64
	// Urgent is priority "high".
	Urgent               bool
	NotBefore, ExpiresAt time.Time

	// Metadata is returned with the result.
	Metadata json.RawMessage
	// Notify picks among the configured targets; nil means the API's own list.
	Notify []string
	// TaskToken is a Step Functions token to answer when the job finishes.
	TaskToken string
}

// A Param is one name and value of a query.
type Param struct{ Name, Value string }

// A BodyKind says how a body was written, and so how it is sent.
type BodyKind uint8

// The kinds of body.
const (
	NoBody BodyKind = iota
	JSONBody
	TextBody
	BinaryBody
)

// A Ref identifies a job.
type Ref struct{ API, Key, ID string }

// Ref returns the job's identity.
func (j *Job) Ref() Ref { return Ref{API: j.API, Key: j.Key, ID: j.ID} }

// EffectiveMethod returns the job's method or its default.
func (j *Job) EffectiveMethod() string {
	switch {
	case j.Method != "":
		return j.Method
	case j.Kind != NoBody:
		return http.MethodPost
	}
	return http.MethodGet
}
