package job

import (
	"bytes"
	"encoding/json"
	"flag"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Queues and stores hold both the canonical form and digests, so neither may change.
func TestStoredSample(t *testing.T) {
	data, err := os.ReadFile("testdata/job-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var j Job
	if err := json.Unmarshal(data, &j); err != nil {
		t.Fatal(err)
	}
	if got, _ := j.MarshalJSON(); !bytes.Equal(got, bytes.TrimSpace(data)) {
		t.Errorf("got %s", got)
	}
	if got := j.Digest(); got != "20aeb9b8c3d1d51a60f4ff0e65eb6523" {
		t.Errorf("digest %s", got)
	}
}

func TestCanonicalFormRoundTrips(t *testing.T) {
	anyText := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("\"\\<& \x00\n\x7f\u2028\uFFFE\uFFFF😀"))))
	rapid.Check(t, func(t *rapid.T) {
		s := anyText.Draw(t, "text")
		quoted, _ := json.Marshal(s)
		j := Job{Method: "PUT", Path: "/a", Query: []Param{{"q", s}, {"q", ""}, {"a" + s, s}}, TaskToken: s}
		j.Kind = rapid.SampledFrom([]BodyKind{JSONBody, TextBody, BinaryBody}).Draw(t, "kind")
		j.Body = []byte(s)
		if j.Kind == JSONBody {
			j.Body = []byte(strings.Replace(rapid.SampledFrom([]string{"@", "[@]", "[ @ ]", "null"}).Draw(t, "shape"), "@", string(quoted), 1))
		}
		data := j.AppendJSON(nil)
		if bytes.ContainsFunc(data, func(c rune) bool { return c < ' ' || c == 0xFFFE || c == 0xFFFF }) {
			t.Fatalf("not fit for SQS: %q", data)
		}
		if back, err := Parse(data); err != nil || !reflect.DeepEqual(back, j) {
			t.Fatalf("%s came back as %+v, %v", data, back, err)
		}
	})
}

func TestDigest(t *testing.T) {
	digest := func(fields string) string { j := mustParse(t, "{"+fields+"}"); return j.Digest() }
	if digest(`"path":"/a","query":{"a":1,"b":2},"body":{"x":1},"metadata":{"m":1,"n":"<"}`) !=
		digest(`"metadata":{"n":"\u003c","m":1},"body":{ "x": 1 },"method":"post","query":{"b":"2","a":1},"path":"/a","id":1,"key":2,"api":"c","task_token":"d"`) {
		t.Error("the same content has two digests")
	}
	seen := map[string]string{}
	for _, field := range []string{
		`"id":1`, `"method":"PUT"`, `"body":1`, `"body":"1"`, `"body_base64":"MQ=="`, `"query":{"a":[1,2]}`, `"query":{"a":[2,1]}`,
		`"headers":{"a":1}`, `"cost":1`, `"priority":"high"`, `"metadata":1`, `"notify":[]`,
		`"not_before":"2030-01-01T00:00Z"`, `"expires_at":"2030-01-01T00:00Z"`,
	} {
		d := digest(`"path":"/a",` + field)
		if other, ok := seen[d]; ok {
			t.Errorf("%s and %s share a digest", field, other)
		}
		seen[d] = field
	}
}

func TestSetBody(t *testing.T) {
	for _, tt := range []struct {
		reply       string
		cut         bool
		body, bytes string
	}{
		{"", false, "", ""},
		{"\uFEFF{\n \"n\": 1.50 }\n", false, `{"n":1.50}`, ""},
		{"<p>é\n", false, `"<p>é\n"`, ""},
		{"\x89PNG", false, "", "\x89PNG"},
		{"1234", true, `"1234"`, ""},
		{"caf\xf0\x9f\x98", true, `"caf"`, ""},
	} {
		var r Result
		r.SetBody([]byte(tt.reply), tt.cut)
		if string(r.Body) != tt.body || string(r.BodyBase64) != tt.bytes || r.Truncated != tt.cut {
			t.Errorf("%q: %q, %q, %v", tt.reply, r.Body, r.BodyBase64, r.Truncated)
		}
	}
	var r Result
	r.SetBody(make([]byte, MaxBody+1), false)
	if !r.Truncated || len(r.BodyBase64) != MaxBody {
		t.Errorf("a long reply: kept %d, truncated %v", len(r.BodyBase64), r.Truncated)
	}
}

func TestResultHeaders(t *testing.T) {
	got := ResultHeaders(http.Header{"Link": {"a", "b"}, "Set-Cookie": {"s=1"}, "X-Name": {"Zo\xeb"}})
	if want := (map[string]string{"Link": "a, b", "X-Name": "Zoë"}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

// TestMain fixes the seed of the property tests; -rapid.seed chooses another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
