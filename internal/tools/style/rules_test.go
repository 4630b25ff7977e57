package main

import (
	"fmt"
	"go/parser"
	"strings"
	"testing"
)

func problemsIn(t *testing.T, name, source string) string {
	t.Helper()
	c := newChecker()
	file, err := parser.ParseFile(c.files, name, "package p\n"+source, 0)
	if err != nil {
		t.Fatal(err)
	}
	c.checkFile(name, file)
	return strings.Join(c.problems, "\n")
}

func TestCompressedLinesAreFound(t *testing.T) {
	for statement, want := range map[string]string{
		"a, b = x, y":                     "one assignment a line",
		"var a, b = x, y":                 "one assignment a line",
		"if a = f(); a {}":                "out of the header",
		"if err = f(); err != nil {}":     "out of the header",
		"if f(); a {}":                    "out of the header",
		"if n := f(); n > 0 {}":           "out of the header",
		"switch n := f(); {}":             "out of the header",
		"var f func() (int, bool)":        "name the results",
		"a, b = b, a":                     "",
		"a, err := f()":                   "",
		"if _, err := f(); err != nil {}": "",
		"if v, ok := f(); !ok {}":         "",
		"var f func() (n int, ok bool)":   "",
	} {
		got := problemsIn(t, "p.go", "func _() {\n"+statement+"\n}")
		if !strings.Contains(got, want) || (want == "" && got != "") {
			t.Errorf("%s: got %q, want %q", statement, got, want)
		}
	}
}

func TestATestMayDeclareAnythingInAHeader(t *testing.T) {
	if got := problemsIn(t, "p_test.go", "func _() { if got := f(); got != want {} }"); got != "" {
		t.Error(got)
	}
}

func TestATypeWithTooManyMethodsIsFound(t *testing.T) {
	var source strings.Builder
	for i := range maxMethods {
		fmt.Fprintf(&source, "func (*T) m%d() {}\n", i)
	}
	if got := problemsIn(t, "p.go", source.String()); got != "" {
		t.Error(got)
	}
	if got := problemsIn(t, "p.go", source.String()+"func (T) last() {}"); !strings.Contains(got, "T has more than 45 methods") {
		t.Errorf("got %q", got)
	}
}
