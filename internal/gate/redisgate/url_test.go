package redisgate

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseURL(t *testing.T) {
	for url, want := range map[string]string{
		"redis://cache":                          "[cache:6379] : db0 5s",
		" VALKEY://cache:7000/3/\n":              "[cache:7000] : db3 5s",
		"redis://[::1]?db=2&timeout=250ms":       "[[::1]:6379] : db2 250ms",
		"redis://:p%40ss@cache":                  "[cache:6379] :p@ss db0 5s",
		"redis://app:p@ss@cache":                 "[cache:6379] app:p@ss db0 5s",
		"rediss://app:secret@cache":              "[cache:6379] app:secret db0 5s TLS for cache",
		"valkeys://a?addr=b:7001&addr=c":         "[a:6379 b:7001 c:6379] : db0 5s TLS for a",
		"redis://:x@a?master_set=m&addr=b:26380": "[a:26379 b:26380] :x db0 5s set m as :",

		"redis://a?master_set=m&sentinel_username=u&sentinel_password=y": "[a:26379] : db0 5s set m as u:y",
	} {
		target, err := parseURL(url)
		if err != nil {
			t.Errorf("%q: %v", url, err)
			continue
		}
		o := target.option
		got := fmt.Sprintf("%v %s:%s db%d %v", o.InitAddress, o.Username, o.Password, o.SelectDB, o.Dialer.Timeout)
		if o.TLSConfig != nil {
			got += " TLS for " + o.TLSConfig.ServerName
		}
		if s := o.Sentinel; s.MasterSet != "" {
			got += fmt.Sprintf(" set %s as %s:%s", s.MasterSet, s.Username, s.Password)
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", url, got, want)
		}
	}
}

func TestBadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                   "must start with redis://",
		"cache:6379":                         "must start with redis://",
		"http://app:hunter2@cache":           "must start with redis://",
		"redis://":                           "needs a host",
		"redis://app:hunter2@cache:70000":    "port from 1 to 65535",
		"redis://app:hunter2@cache/main":     "database must be a number",
		"redis://app:hunter2/x@cache":        "percent-encode",
		"redis://app:12/hunter2@cache":       "percent-encode",
		"redis://app:12?hunter2@cache":       "percent-encode",
		"redis://app:12#hunter2@cache":       "percent-encode",
		"redis://app:hunter2%zz@cache":       "percent-encode",
		"redis://app:hunter2":                "cannot be read",
		"redis://cache?password=hunter2":     "unknown option",
		"redis://cache?timeout=hunter2":      "length of time",
		"redis://cache?ca_file=ca.pem":       "rediss://",
		"rediss://cache?ca_file=missing.pem": "missing.pem",
		"rediss://cache?ca_file=url_test.go": "no PEM certificate",
	} {
		if _, err := Open(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want an error with %q", url, err, want)
		}
	}
}
