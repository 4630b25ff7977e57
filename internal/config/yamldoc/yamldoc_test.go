package yamldoc

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
)

func parse(t *testing.T, text string) Node {
	t.Helper()
	n, err := Parse("f.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestValues(t *testing.T) {
	for text, want := range map[string]string{
		"":                     "null",
		"# nothing\n":          "null",
		"---\na: 1\n...\n":     `{"a":1}`,
		"a: 1\n---\n":          `{"a":1}`,
		"%YAML 1.2\n---\na: 1": `{"a":1}`,
		"b: 12.50\na: [007, 0x1F, '3', 1e3, True, no, ~, <&>, 12345678901234567890123]": `{"b":12.50,"a":["007","0x1F","3",1e3,true,"no",null,"<&>",12345678901234567890123]}`,
		"007: a\n1.50: b\ntrue: c\nnull: d":                                             `{"007":"a","1.50":"b","true":"c","null":"d"}`,
		"a: |\n  x\n  y\nb: !!str 5":                                                    `{"a":"x\ny\n","b":"5"}`,
		"a: {detail.id}\nb: {c: }\nd: {}":                                               `{"a":"{detail.id}","b":{"c":null},"d":{}}`,
		"a: &x [1]\nb: *x":                                                              `{"a":[1],"b":[1]}`,
		"a:\t1":                                                                         `{"a":1}`,
		"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}":               `{"a":{"x":1,"y":1},"b":{"y":2,"z":2},"c":{"x":3,"y":1,"z":2}}`,
	} {
		if n := parse(t, text); string(n.JSON()) != want || n.Err() != nil {
			t.Errorf("%q:\n got %s, %v\nwant %s", text, n.JSON(), n.Err(), want)
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 10; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	for _, c := range []struct {
		text    string
		line    int
		message string
	}{
		{"a:\n\tb: 1\n", 2, "indented with a tab"},
		{"a:\n  b: 1\n  \tc: 1\n", 3, "indented with a tab"},
		{"a:\n\u00a0\u00a0b: 1\n", 2, "no-break spaces"},
		{"a: 1\nb:\u00a02\nc: 3\n", 2, "followed by a no-break space"},
		{"```yaml\na: 1\n```\n", 1, "a Markdown fence"},
		{"a:\n    b: 1\n  c: 2\n", 3, "check the indentation"},
		{"a: 1\nb: x: y\n", 2, `quote a value that holds ": "`},
		{"a: 1\nb:2\nc: 3\n", 2, "put a space after the colon"},
		{"a: 1\nb: \"x\nc: 3\n", 2, "double quote is never closed"},
		{"a: 1\nb: 'x\n", 2, "single quote is never closed"},
		{"a: 1\nb: [1, 2\n", 2, "[ is never closed"},
		{"a: 1\nb: \"C:\\dir\"\n", 2, "a backslash starts an escape"},
		{"a: 1\nb: {c: ${env:X}}\n", 2, "put a reference in quotes"},
		{"a: 1\nb: {c: /x/{id}}\n", 2, "need quotes"},
		{"a: 1\nb: */x\n", 2, "text that starts with * needs quotes"},
		{"a: &a [*a]\n", 1, "no anchor &a comes before"},
		{"a: 1\nb: !Ref x\n", 2, "the tag !Ref means nothing here"},
		{"a: 1\nb: {<<: 5}\n", 2, "<< merges a mapping"},
		{"a: 1\n---\nb: 2\n", 3, "a second document"},
		{"a: 1\nb: caf\xe9\n", 2, "UTF-8"},
		{bomb, 6, "aliases expand to more than"},
		{"t: &t " + long + "\nl: [" + strings.Repeat("*t, ", 50) + "]\n", 2, "more than 8 MiB of text"},
		{"t: &t [[" + long + "]]\nl: &l [*t, *t, *t]\nm: [" + strings.Repeat("*l, ", 20) + "]\n", 3, "more than 8 MiB of text"},
		{"t: &t {" + long[:1000] + ": 1}\nl: [" + strings.Repeat("{<<: *t}, ", 9000) + "]\n", 2, "more than 8 MiB of text"},
		{"t: &t " + long + "\n*t : 1\n", 2, "a name is at most 1024 characters"},
		{long + ": [" + strings.Repeat("1, ", 4000) + "]\n", 1, "too many values stand under long names"},
		{strings.Repeat("{"+long[:1000]+": ", 150) + "[" + strings.Repeat("1, ", 4000), 1, "too many values stand under long names"},
		{strings.Repeat("[", 10000), 1, "nested more than"},
		{strings.Repeat("- ", 10000), 1, "nested more than"},
		{strings.Repeat("#", MaxSize+1), 0, "larger than 4 MiB"},
	} {
		_, err := Parse("f.yaml", []byte(c.text))
		if e, ok := errors.AsType[*Error](err); !ok || e.Line != c.line || !strings.Contains(e.Message, c.message) {
			t.Errorf("%.40q: %v\nwant line %d: %s", c.text, err, c.line, c.message)
		}
	}
}

func TestMistakesAreReportedTogetherInAnyEncoding(t *testing.T) {
	const text = "# note\nbox:\n  nane: x\n  size: big\n  size: 2\n  items:\n    - 3\n    - [4]\n    - 11\n  open: maybe\n  kind: rund\n"
	const want = `f.yaml:2:1: box.owner: is required
f.yaml:3:3: box.nane: unknown field "nane"; did you mean "name"?
f.yaml:4:9: box.size: "big" is not a whole number
f.yaml:5:3: box.size: is given twice; the first is on line 4
f.yaml:8:7: box.items[1]: expected a single value, not a list
f.yaml:9:7: box.items[2]: must be from 1 to 10, not 11
f.yaml:10:9: box.open: "maybe" is neither true nor false
f.yaml:11:9: box.kind: "rund" is not one of round, square; did you mean "round"?`
	crlf := "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
	var wide []byte
	for _, unit := range utf16.Encode([]rune(crlf)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, saved := range []string{text, crlf, string(wide)} {
		box := parse(t, saved).Get("box")
		box.Fields("name", "size", "items", "open", "kind", "owner")
		box.Require("name")
		box.Require("owner")
		box.Get("size").Int(1, 10)
		box.Get("open").Bool()
		box.Get("kind").Choice("round", "square")
		for _, item := range box.Get("items").List() {
			item.Int(1, 10)
		}
		if err := box.Err(); err == nil || err.Error() != want {
			t.Errorf("got:\n%v\nwant:\n%s", err, want)
		}
	}
}

func TestManyMistakesAreCutShort(t *testing.T) {
	n := parse(t, strings.Repeat("- x\n", 25))
	for _, item := range n.List() {
		item.Int(0, 1)
	}
	if lines := strings.Split(n.Err().Error(), "\n"); len(lines) != maxErrors+1 || lines[maxErrors] != "f.yaml: and 5 more" {
		t.Errorf("got %q", lines)
	}
}

func TestInt(t *testing.T) {
	for text, want := range map[string]int64{"5,000": 5000, "5_000": 5000, "'12'": 12, "010": 10, "3.0": 3, "1,5": 0, "1.500": 0, "5.000": 0, "99999999999999999999": 0} {
		if n := parse(t, text); n.Int(1, 1e6) != want || (n.Err() == nil) != (want != 0) {
			t.Errorf("%s: %d, %v", text, n.Int(1, 1e6), n.Err())
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a: &a {b: [1, 'x']}\nc:\n  <<: *a\n  ? d\n  : !!str 1\ne: {f}\n")
	f.Fuzz(func(t *testing.T, text string) {
		n, err := Parse("f.yaml", []byte(text))
		if _, located := errors.AsType[*Error](err); err != nil && !located {
			t.Fatalf("%v is not an *Error", err)
		}
		if err == nil && !json.Valid(n.JSON()) {
			t.Fatalf("%s is not JSON", n.JSON())
		}
	})
}
