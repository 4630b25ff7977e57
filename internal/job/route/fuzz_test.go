package route

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/job"
)

// FuzzTemplate has other parsers read back a value from each place that it can
// fill, and tries any text as a template.
func FuzzTemplate(f *testing.F) {
	f.Add("/a/{v}?b={v:json}", "Bob & Co")
	f.Add(`{"a":["{v}","\{x} {.}"]}`, `"},{"x":"\`)
	f.Add("<a>{v}</a>", "]]></v>&amp;")
	f.Add("{v:path}", "/x/%2e%2e/y?z=+#é")
	f.Add("{{v}} {w", "{v}")
	f.Fuzz(func(t *testing.T, source, v string) {
		if !utf8.ValidString(source) || !utf8.ValidString(v) || len(v) > 1000 {
			return
		}
		event := append(job.AppendString([]byte(`{"v":`), v), '}')
		checkAnyTemplate(t, Spec{Path: source}, event)
		checkAnyTemplate(t, Spec{Path: "/", Body: job.AppendString(nil, source)}, event)
		checkURL(t, event, v)

		body := func(contentType, template string) []byte {
			j, err := compile(t, Spec{Path: "/", Body: job.AppendString(nil, template)}).Job(event, sentAs(contentType))
			if err != nil {
				t.Fatal(err)
			}
			sent, err := j.BodyAs(contentType)
			if err != nil {
				t.Fatal(err)
			}
			return sent
		}
		for _, template := range []string{"a={v}&b=({v})", `{"a":"{v}","b":"({v})"}`} {
			form, err := url.ParseQuery(string(body(job.FormType, template)))
			if err != nil || !reflect.DeepEqual(form, url.Values{"a": {v}, "b": {"(" + v + ")"}}) {
				t.Fatalf("%s as a form gave %q, %v", template, form, err)
			}
		}
		form, err := url.ParseQuery(string(body(job.FormType, `p={"a":"{v}"}`)))
		var payload map[string]string
		if err != nil || json.Unmarshal([]byte(form.Get("p")), &payload) != nil || len(payload) != 1 || payload["a"] != v {
			t.Fatalf("JSON in a form gave %q, %v", form, err)
		}
		for _, template := range []string{`[true, "{v}", "({v})"]`, `["x", "{v}", "({v})"]`} {
			var list []any
			if err := json.Unmarshal(body("application/json", template), &list); err != nil || !reflect.DeepEqual(list[1:], []any{v, "(" + v + ")"}) {
				t.Fatalf("%s as JSON gave %q, %v", template, list, err)
			}
		}
		// XML cannot hold most control characters, and changes the others.
		if strings.ContainsFunc(v, unicode.IsControl) || strings.ContainsAny(v, "\uFFFE\uFFFF") {
			return
		}
		var got struct {
			Attribute string `xml:"a,attr"`
			Text, Raw string
		}
		sent := body("text/xml", `x <r a="{v}"><Text>{v}</Text><Raw><![CDATA[{v}]]></Raw></r>`)
		if err := xml.Unmarshal(sent, &got); err != nil || got.Attribute != v || got.Text != v || got.Raw != v {
			t.Fatalf("%s gave %q, %v", sent, got, err)
		}
	})
}

// checkAnyTemplate wants a checked job, or an error of the type that names a field.
func checkAnyTemplate(t *testing.T, s Spec, event []byte) {
	var j job.Job
	r, err := Compile(s)
	if err == nil {
		j, err = r.Job(event, sentAs("application/json"))
	}
	if _, named := errors.AsType[*job.Error](err); err != nil && !named || err == nil && j.Check() != nil {
		t.Fatalf("%+v gave %+v, %v", s, j, err)
	}
}

// checkURL wants a value to be refused, or to stay one segment and one query value.
func checkURL(t *testing.T, event []byte, v string) {
	j, err := compile(t, Spec{Path: "/a/{v}/b?q={v}"}).Job(event, ownType)
	if err != nil {
		return
	}
	u, err := j.URL(&url.URL{Scheme: "https", Host: "api.test"})
	if err != nil || u.Path != "/a/"+v+"/b" || strings.Count(u.EscapedPath(), "/") != 3 || !reflect.DeepEqual(u.Query(), url.Values{"q": {v}}) {
		t.Fatalf("%q gave %v, %v", v, u, err)
	}
}
