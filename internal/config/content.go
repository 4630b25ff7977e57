package config

import (
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

// ContentTypes is what an API's configuration says of the Content-Type. It holds
// no secret, so a server can hand it to those who fill in templates elsewhere.
type ContentTypes struct {
	// Default is the Content-Type among the API's headers.
	Default string `json:"default,omitempty"`
	// Forms matches the calls that go as forms, as a limit's Match does. Empty means none.
	Forms string `json:"forms,omitempty"`
}

// Stated returns the Content-Type that the job or the configuration names, or "" for
// none. Templates, admission and the request all ask here, so they cannot disagree.
func (c ContentTypes) Stated(j *job.Job) string {
	if own, ok := j.OwnContentType(); ok {
		return own
	}
	canBeForm := j.Kind == job.JSONBody || j.Kind == job.TextBody
	if canBeForm && c.Forms != "" && Covers(c.Forms, methodOf(j), j.Path) {
		return job.FormType
	}
	return c.Default
}

// Of returns the Content-Type that a job is sent with, or "" for none.
func (c ContentTypes) Of(j *job.Job) string {
	stated := c.Stated(j)
	_, isOwn := j.OwnContentType()
	switch {
	case stated != "" || isOwn:
		return stated
	case j.Kind == job.JSONBody:
		return "application/json"
	case j.Kind == job.TextBody:
		return "text/plain; charset=utf-8"
	case j.Kind == job.BinaryBody:
		return "application/octet-stream"
	}
	return ""
}

// ContentTypes returns the API's. A header that holds a secret reference is
// [job.UnknownType], since only a call resolves it.
func (a *API) ContentTypes() ContentTypes {
	c := ContentTypes{Default: a.Headers["Content-Type"], Forms: a.forms}
	if secret.Has(c.Default) {
		c.Default = job.UnknownType
	}
	return c
}

// ContentType is [ContentTypes.Stated] for the job's API. A job with no such API is
// for [Config.Admit] to refuse.
func (c *Config) ContentType(j *job.Job) string {
	var types ContentTypes
	a, err := c.Find(j.API)
	if err == nil {
		types = a.ContentTypes()
	}
	return types.Stated(j)
}

// readForms lets a Content-Type in the user's headers override the preset's forms.
func (a *API) readForms(l layers) string {
	n := l.get("forms")
	_, hasHeader := a.Headers["Content-Type"]
	if n.IsOff() || hasHeader && !l.user.Get("forms").Written() {
		return ""
	}
	return a.readPaths(n)
}

func (a *API) admitBody(j *job.Job) error {
	_, err := j.BodyAs(a.ContentTypes().Of(j))
	return err
}
