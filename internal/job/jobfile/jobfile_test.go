package jobfile

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/job/route"
)

// read returns each job's canonical form and each error's text, in order.
func read(name, file string, o Options) (got []string) {
	for entry, err := range Read(name, strings.NewReader(file), o) {
		if err != nil {
			got = append(got, err.Error())
		} else {
			got = append(got, string(entry.Job.AppendJSON(nil)))
		}
	}
	return got
}

// expect checks that each job or error starts as wanted.
func expect(t *testing.T, name, file string, o Options, want ...string) {
	t.Helper()
	if got := read(name, file, o); !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("%.200q\n got %s\nwant %s", file, strings.Join(got, "\n     "), strings.Join(want, "\n     "))
	}
}

func utf16(ascii string) string {
	return "\xff\xfe" + strings.Join(strings.Split(ascii, ""), "\x00") + "\x00"
}

func TestJSONLayouts(t *testing.T) {
	const (
		a = `{"path":"/a","body":[{"x":"}\"\\"},{}]}`
		b = `{"path":"/b"}`
	)
	const pretty = "{\n\"path\": \"/a\",\n\"body\": [\n{\n\"x\": \"}\\\"\\\\\"\n},\n{}\n]\n}"
	for _, file := range []string{
		a + "\n" + b + "\n", a + b, "\uFEFF" + a + "\r\n\r\n \r\n" + b, a + "\r" + b, utf16(a + "\r\n" + b),
		"[" + a + "," + b + "]", "[\n" + pretty + ",\n" + b + "\n]\n", pretty + "\n" + b, a + ",\n" + b + ",\n",
	} {
		expect(t, "-", file, Options{}, `{"method":"POST",`+a[1:], `{"method":"GET",`+b[1:])
	}
	for _, empty := range []string{"", "\n \n", "[]", "\uFEFF"} {
		expect(t, "-", empty, Options{})
	}
}

func TestReadingGoesOnAfterMistakes(t *testing.T) {
	const good = `{"method":"GET","path":"/ok"}`
	expect(t, "f.jsonl", `{"path":"/a"
{"path":"/a}
{"path":"/a",
// note
{"path":"/ok"}
{
  "path": "/a",
  "heders": {}
}
{"path":"/ok"}
{"path":`, Options{},
		"f.jsonl:1: invalid JSON: it ends before", "f.jsonl:2: invalid JSON", "f.jsonl:4: invalid JSON: JSON has no comments", good,
		`f.jsonl:8: heders: unknown field; did you mean "headers"?`, good, "f.jsonl:11: invalid JSON")
	expect(t, "f", "[7,\n"+good+",", Options{}, "f:1: a job is a JSON object", good, "f:1: the array that starts here has no closing ]")
	expect(t, "f", good+"\n{\"path\":\"/Zo\xeb\"}\n"+good, Options{}, good, "f:2: byte 0xEB is not UTF-8")
}

func TestLines(t *testing.T) {
	for file, want := range map[string][]int{
		"\n{\n\"path\":\"/a\"}\r\n\r\n{\"path\":\"/b\"}": {2, 5},
		"Title\n\npath,body\n/a,\"x\ny\"\n\n/b,\n":       {4, 7},
	} {
		var got []int
		for entry := range Read("-", strings.NewReader(file), Options{}) {
			got = append(got, entry.Line)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: lines %v, want %v", file, got, want)
		}
	}
}

func TestJSONWithTemplates(t *testing.T) {
	expect(t, "f", `{"id": 7, "n": 1.50}`, Options{Route: route.Spec{Method: "put", Path: "/c/{id}"}},
		`{"method":"PUT","path":"/c/7","body":{"id":7,"n":1.50}}`)
	expect(t, "f", `{"path":"/a","body":1} {"api":"own","path":"/b","headers":{"b":"own"}}`,
		Options{Route: route.Spec{API: "x", Headers: map[string]string{"A": "1", "B": "2"}}},
		`{"api":"x","method":"POST","path":"/a","headers":{"A":"1","B":"2"},"body":1}`,
		`{"api":"own","method":"GET","path":"/b","headers":{"A":"1","b":"own"}}`)
	expect(t, "f", `{}`, Options{Route: route.Spec{Path: "/{id"}}, "f: template for path: has a brace")
}

// endless repeats its text, and counts what was read.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.read%len(e.text):])
	e.read += n
	return n, nil
}

func TestFilesAreStreamed(t *testing.T) {
	for head, line := range map[string]string{"[": `{"path":"/a"},`, "path\n": "/a\n"} {
		body := &endless{text: line}
		for _, err := range Read("-", io.MultiReader(strings.NewReader(head), body), Options{}) {
			if err != nil {
				t.Error(err)
			}
			break
		}
		if body.read == 0 || body.read > 2*sampleSize {
			t.Errorf("%q: read %d bytes for one job", head, body.read)
		}
	}
}

func TestAnEndlessCellIsRefused(t *testing.T) {
	var got []error
	for _, err := range Read("f.csv", io.MultiReader(strings.NewReader("path\n\""), &endless{text: strings.Repeat("😀", 1024)}), Options{}) {
		got = append(got, err)
	}
	if len(got) != 1 || !errors.Is(got[0], job.ErrTooLarge) {
		t.Errorf("got %v", got)
	}
}

func BenchmarkRead100kJobs(b *testing.B) {
	for name, format := range map[string][2]string{
		"jsonl": {"", `{"id":%d,"method":"POST","path":"/contacts","body":{"name":"Zoë"}}` + "\n"},
		"csv":   {"id,method,path,name\n", "%d,POST,/contacts,Zoë\n"},
	} {
		file := []byte(format[0])
		for i := range 100_000 {
			file = fmt.Appendf(file, format[1], i)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				for _, err := range Read("-", strings.NewReader(string(file)), Options{}) {
					if err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}

// TestMain fixes the seed of the property tests; -rapid.seed chooses another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
