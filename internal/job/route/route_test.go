package route

import (
	"encoding/json"
	"errors"
	"flag"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/job"
)

const event = `{"source":"shop.orders","detail-type":"Order Placed","account":"123456789012","tags":["new","eu"],
	"detail":{"order":{"id":9007199254740993,"total":12.50,"paid":true},"name":"A/B \"&\" <c>","a.b":"dotted",
	"none":null,"empty":"","up":"..","far":"../x","count":"12","lines":"a\nb"}}`

func compile(t testing.TB, s Spec) *Route {
	t.Helper()
	r, err := Compile(s)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func ownType(j *job.Job) string {
	contentType, _ := j.OwnContentType()
	return contentType
}

func TestMatches(t *testing.T) {
	type match = map[string]any
	for want, matches := range map[bool][]match{
		true: {
			nil, {"source": "shop.*", "detail-type": []any{"x", "Order Placed"}}, {"account": uint64(123456789012)}, {"tags": "eu"},
			{"detail.order.total": 12.5}, {"detail": match{"order": match{"paid": true}}}, {"detail.order": "*"}, {"absent": nil},
		},
		false: {
			{"source": "shop"}, {"source": "shop.*", "tags": "us"}, {"absent": "*"}, {"absent": ""}, {"source": nil},
			{"detail.order.id": int64(9007199254740992)}, {"sou*": "shop.orders"},
		},
	} {
		for _, m := range matches {
			if got := compile(t, Spec{Match: m, Path: "/"}).Matches([]byte(event)); got != want {
				t.Errorf("%v: got %v", m, got)
			}
		}
	}
}

func TestJob(t *testing.T) {
	form := map[string]string{"content-type": "application/x-www-form-urlencoded"}
	for want, s := range map[string]Spec{
		`"key":"eu","id":"o-9007199254740993"`:   {Path: "/", Key: "{tags.1}", ID: "o-{detail.order.id}"},
		`"path":"/A%2FB%20%22%26%22%20%3Cc%3E"`:  {Path: "/{detail.name}"},
		`"path":"/dotted?a=..&b="`:               {Path: "/{detail.a.b}?a={detail.up}&b={detail.empty}"},
		`"query":{"t":["new","eu"]}`:             {Path: "/", Query: map[string]string{"t": "{tags}", "n": "{detail.none}"}},
		`"body":{"z":12.50,"a":["12.50!",1.0]}`:  {Path: "/", Body: []byte(`{"z": "{detail.order.total}", "a": ["{detail.order.total}!", 1.0]}`)},
		`"body":{"s":"12","n":12}`:               {Path: "/", Body: []byte(`{"s":"{detail.count}","n":"{detail.count:json}"}`)},
		`"body":["new","eu"]`:                    {Path: "/", Body: []byte(`"{tags}"`)},
		`"body":{"n":"A/B \"&\" <c>!"}`:          {Path: "/", Body: []byte(`"{\"n\": \"{detail.name}!\"}"`)},
		`"body":"<n>A/B &#34;&amp;&#34; &lt;c`:   {Path: "/", Body: []byte(`"<n>{detail.name}</n>"`)},
		`"body":"n=A%2FB%20%22%26`:               {Path: "/", Body: []byte(`"n={detail.name}"`), Headers: form},
		`"body":{"q":"{ user {id} }"}`:           {Path: "/", Body: []byte(`{"q":"{ user \\{id} }"}`)},
		`"cost":{"t":12},"priority":"high"`:      {Path: "/", Cost: []byte(`{"t":"{detail.count}"}`), Priority: "high"},
		`"metadata":{"p":true},"notify":["new"]`: {Path: "/", Metadata: []byte(`{"p":"{detail.order.paid}"}`), Notify: []string{"{tags.0}"}},
	} {
		j, err := compile(t, s).Job([]byte(event), ownType)
		if got := string(j.AppendJSON(nil)); err != nil || !strings.Contains(got, want) {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestBadEvents(t *testing.T) {
	for want, s := range map[string]Spec{
		"path: {detail.ordr.id} is not in the event; the nearest field is {detail.order}":              {Path: "/{detail.ordr.id}"},
		`path: {detail.order.vat} is not in the event; in place of "vat", choose from id, paid, total`: {Path: "/{detail.order.vat}"},
		"path: {detail.empty} is empty":         {Path: "/a/{detail.empty}"},
		`path: {detail.up} is ".."`:             {Path: "/a/{detail.up}"},
		"path: must stay under":                 {Path: "/a/{detail.far}"},
		"path: {detail.none} is null":           {Path: "/a/{detail.none}"},
		"key: {detail.empty} is empty":          {Path: "/", Key: "{detail.empty}"},
		"body: {tags.#} is not in":              {Path: "/", Body: []byte(`["{tags.#}"]`)},
		`body: {source} is "shop.orders"`:       {Path: "/", Body: []byte(`["{source:json}"]`)},
		"headers.X: must not hold a line break": {Path: "/", Headers: map[string]string{"X": "{detail.lines}"}},
	} {
		if _, err := compile(t, s).Job([]byte(event), ownType); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestBadSpecs(t *testing.T) {
	for _, tt := range []struct {
		field string
		spec  Spec
	}{
		{"path", Spec{}},
		{"path", Spec{Path: "/{id"}},
		{"path", Spec{Path: "/{{id}}"}},
		{"path", Spec{Path: "https://{host}/a"}},
		{"method", Spec{Path: "/", Method: "FETCH"}},
		{"priority", Spec{Path: "/", Priority: "urgent"}},
		{"cost", Spec{Path: "/", Cost: []byte(`"many"`)}},
		{"headers.Authorization", Spec{Path: "/", Headers: map[string]string{"Authorization": "{token}"}}},
		{"body", Spec{Path: "/", Body: []byte(`"{\"id\": {id}}"`)}},
		{"body.a", Spec{Path: "/", Body: []byte(`{"a":"{{ id }}"}`)}},
		{"match.a.b", Spec{Path: "/", Match: map[string]any{"a": map[string]any{"b": "*x"}}}},
		{"match.a", Spec{Path: "/", Match: map[string]any{"a": []any{}}}},
	} {
		_, err := Compile(tt.spec)
		if got, ok := errors.AsType[*job.Error](err); !ok || got.Field != tt.field {
			t.Errorf("%+v: got %v, want an error in %s", tt.spec, err, tt.field)
		}
	}
}

func TestEventTextStaysText(t *testing.T) {
	r := compile(t, Spec{Path: "/a/{v}/b?q={v}", Body: []byte(`{"whole":"{v}","part":"({v})"}`)})
	base := &url.URL{Scheme: "https", Host: "api.test"}
	rapid.Check(t, func(t *rapid.T) {
		v := "x" + rapid.StringOf(rapid.RuneFrom([]rune(`/?#&=+%"\{}v<é😀 `))).Draw(t, "value")
		data, _ := json.Marshal(map[string]string{"v": v})
		j, err := r.Job(data, ownType)
		if err != nil {
			t.Fatal(err)
		}
		u, err := j.URL(base)
		if err != nil || u.Path != "/a/"+v+"/b" || strings.Count(u.EscapedPath(), "/") != 3 || len(u.Query()) != 1 || u.Query().Get("q") != v {
			t.Fatalf("url %v, %v", u, err)
		}
		var body map[string]string
		if err := json.Unmarshal(j.Body, &body); err != nil || len(body) != 2 || body["whole"] != v || body["part"] != "("+v+")" {
			t.Fatalf("body %s, %v", j.Body, err)
		}
	})
}

// TestMain fixes the seed of the property tests; -rapid.seed chooses another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
