package config

import (
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

// ContentTypes is what an API's configuration says of the Content-Type. It holds
// no secret, so a server can hand it to clients that fill in templates themselves.
type ContentTypes struct {
	// Default is the Content-Type among the API's headers.
	Default string `json:"default,omitempty"`
	// Forms matches the calls that go as forms, as a limit's Match does. Empty means none.
	Forms string `json:"forms,omitempty"`
}

// Stated returns the Content-Type that the job or the configuration names, or "" for
// none. Templates, admission and the request all use it, so they cannot disagree.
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

// ContentTypes returns the API's settings. A Content-Type that holds a secret reference
// becomes [job.UnknownType], since it is resolved only when a call is made.
func (a *API) ContentTypes() ContentTypes {
	types := ContentTypes{Default: a.Headers["Content-Type"], Forms: a.forms}
	if secret.Has(types.Default) {
		types.Default = job.UnknownType
	}
	return types
}

// ContentType is [ContentTypes.Stated] for the job's API. If there is no such API, only
// the job's own header counts, and [Config.Admit] refuses the job later.
func (c *Config) ContentType(j *job.Job) string {
	var types ContentTypes
	api, err := c.Find(j.API)
	if err == nil {
		types = api.ContentTypes()
	}
	return types.Stated(j)
}

// readForms lets a Content-Type in the user's headers override the preset's forms.
func (a *API) readForms(settings layers) string {
	forms := settings.get("forms")
	_, hasHeader := a.Headers["Content-Type"]
	overridden := hasHeader && !settings.user.Get("forms").Written()
	if forms.IsOff() || overridden {
		return ""
	}
	return a.readPaths(forms)
}

// admitBody refuses a body that cannot be written as the Content-Type requires.
func (a *API) admitBody(j *job.Job) error {
	_, err := j.BodyAs(a.ContentTypes().Of(j))
	return err
}
