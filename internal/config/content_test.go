package config

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job"
)

func TestContentType(t *testing.T) {
	const (
		asJSON = "application/json"
		asForm = job.FormType
	)
	for _, c := range []struct{ fields, job, want string }{
		{aURL, `"path":"/a"`, ""},
		{aURL, `"path":"/a","body":{}`, asJSON},
		{aURL, `"path":"/a","body":"x"`, "text/plain; charset=utf-8"},
		{aURL + " | headers: {content-TYPE: text/xml}", `"path":"/a","body":"x"`, "text/xml"},
		{aURL + " | headers: {Content-Type: text/xml}", `"path":"/a","body":"x","headers":{"content-type":"a/b"}`, "a/b"},
		{aURL + ` | headers: {Content-Type: "${env:TYPE}"}`, `"path":"/a","body":"x"`, job.UnknownType},
		{aURL + " | forms: /*", `"path":"/a","body":"x"`, asForm},
		{aURL + " | forms: /*", `"path":"/a"`, ""},
		{aURL + " | forms: /*", `"path":"/a","body_base64":"AA"`, "application/octet-stream"},
		{aURL + " | forms: [/token, /sms/*] | headers: {Content-Type: a/b}", `"path":"token?x=1","body":{}`, asForm},
		{aURL + " | forms: [/token, /sms/*] | headers: {Content-Type: a/b}", `"path":"/tokens","body":{}`, "a/b"},
		{"url: https://x/api/v3 | forms: /api/v3/token", `"path":"/token","body":{}`, asForm},
		{"url: https://x/api/v3 | forms: /api/v3/token", `"path":"/users","body":{}`, asJSON},
	} {
		equal(t, contentTypeOf(t, c.fields, c.job), c.want)
	}
}

func contentTypeOf(t *testing.T, fields, jobFields string) string {
	t.Helper()
	j, err := job.Parse([]byte("{" + jobFields + "}"))
	if err != nil {
		t.Fatal(err)
	}
	a, err := mustParse(t, withAPI(append(strings.Split(fields, " | "), aLimit)...)).Find("")
	if err != nil {
		t.Fatal(err)
	}
	return a.ContentTypes().Of(&j)
}

func TestABodyThatCannotBeAFormIsNotAdmitted(t *testing.T) {
	c := mustParse(t, withAPI(aURL, aLimit, "forms: /sms"))
	list := job.Job{Path: "/sms", Kind: job.JSONBody, Body: []byte("[1]")}
	if _, err := c.Admit(&list); err == nil || !strings.Contains(err.Error(), "body: is a list, and the call is sent as a form") {
		t.Errorf("got %v", err)
	}
	list.Path = "/other"
	if _, err := c.Admit(&list); err != nil {
		t.Error(err)
	}
}

func TestFormsAreNamedByPath(t *testing.T) {
	_, err := Parse("sluice.yaml", []byte(withAPI(aURL, aLimit, "forms: true")))
	if err == nil || !strings.Contains(err.Error(), "forms: write a path that starts with /") {
		t.Errorf("got %v", err)
	}
}
