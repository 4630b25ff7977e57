package config

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job"
)

// admitsKeyless reports whether an API takes a job with no key. It must take one with a key.
func admitsKeyless(t *testing.T, fields, path string) bool {
	t.Helper()
	c := mustParse(t, withAPI(strings.Split(fields, " | ")...))
	if _, err := c.Admit(&job.Job{Path: path, Key: "tenant"}); err != nil {
		t.Errorf("%s, with a key: %v", fields, err)
	}
	if _, err := c.AdmitPermit(&job.Job{Path: path}); err != nil {
		t.Errorf("%s, for a permit: %v", fields, err)
	}
	_, err := c.Admit(&job.Job{Path: path})
	if err != nil && !strings.HasPrefix(err.Error(), "key: is required") {
		t.Errorf("%s: %v", fields, err)
	}
	return err == nil
}

func TestRequireKey(t *testing.T) {
	for _, c := range []struct {
		fields, path string
		want         bool
	}{
		{"key_header: X-Tenant", "/a", true},
		{"key_header: X-Tenant | require_key: true", "/a", false},
		{"require_key: true", "/a", false},
		{"require_key: {except: [/me, /public/*]}", "/public/a", true},
		{"require_key: {except: [/me, /public/*]}", "/members", false},
	} {
		if got := admitsKeyless(t, aURL+" | "+aLimit+" | "+c.fields, c.path); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestARouteThatGivesNoKeyLoadsWithAWarning(t *testing.T) {
	api := withAPI(aURL, aLimit, "require_key: {except: /me}")
	c := mustParse(t, api+"routes: [{path: /me}, {path: /a, key: '{tenant}'}, {path: '{url:path}'}, {path: '/orders/{id}'}]")
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "key: is required") {
		t.Errorf("got %q", c.Warnings)
	}
}
