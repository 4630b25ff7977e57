package yamldoc

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/goccy/go-yaml/lexer"
)

func TestPiecesReadAsTheWholeDoes(t *testing.T) {
	for _, text := range []string{
		"a: 1\nb:\n  c: 2\n  d:\n  e:\n    f: 3\n    g: 4\n  h: 5\ni: 6\n",
		"---\na:\n- 1\n- x: 1\n  y: 2\n  z: 3\n- x: 4\n  y: 5\n  z: 6\nb:\n- 2\nc:\n...\n",
		"k:\n  a: &x {p: 1,\n    q: 2}\n# note\n  b: *x\n  <<: *x\n  'c': &y\n    m: 1\n    n: 2\n  \"d\": *y\n  007: !!str 1\n",
		"k:\n  a: |\n    x: 1\n    y: 2\n  b: >- # note\n    z\n\n  c: one\n    two\n  d: \"three\n    four\"\n  e: |\n  f: 1\nl: 2\n",
		"k:\n  &n a: 1\n  b: 2\n  ? c\n  : 3\n  d: 4\n  !!str e: 5\n  f: {id}\n",
		"k:\n  a: 1\n  b: >\nc: 2\n",
		"k:\n  a: &x\n  b: &y # note\n  c: &z\n  d: *x\n  e: &w\nl: *w\n",
		"a: &x\nb:\n  c: &y\nd: &z\ne: *y\n",
		"k:\n  &x a: 1\n  &y b:\n    &z c: 2\n    d: *x\n  !!str &w e: *z\n  *z : 4\n  &v f:\n  g: 5\n",
		"a: 1\nb: 2\na: 3\n",
		"k:\n  a: 1\n  b: 2\n  c: [3\n",
		"k:\n    a: 1\n    b: 2\n  c: 3\n",
		"a: 1\nb: 2\n---\nc: 3\nd: 4\n",
	} {
		want := outcome(text, math.MaxInt)
		for _, fieldsEach := range []int{1, 2, 3} {
			if got := outcome(text, fieldsEach); got != want {
				t.Errorf("%q in pieces of %d:\n got %s\nwant %s", text, fieldsEach, got, want)
			}
		}
	}
}

func outcome(text string, fieldsEach int) string {
	n, err := parseInPieces("f.yaml", []byte(text), fieldsEach)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s %v", n.JSON(), n.Err())
}

func TestTheParserGetsNoLongMapping(t *testing.T) {
	const (
		keys       = 10*pieceFields + 1
		tokensEach = 5
	)
	var text strings.Builder
	text.WriteString("keys:\n")
	for i := range keys {
		fmt.Fprintf(&text, "  k%d:\n    n: %[1]d\n", i)
	}
	rest, pieces := cutMappings(lexer.Tokenize(text.String()), pieceFields)
	if len(pieces) != 10 || len(rest) != 2+pieceFields*tokensEach || len(pieces[0].tokens) != pieceFields*tokensEach {
		t.Errorf("%d pieces, and %d tokens left", len(pieces), len(rest))
	}
	entries := parse(t, text.String()).Get("keys").Entries()
	if len(entries) != keys {
		t.Fatalf("%d keys were read", len(entries))
	}
	for i, entry := range entries {
		if line, _ := entry.Position(); entry.Get("n").Int(0, keys) != int64(i) || line != 2+2*i {
			t.Fatalf("entry %d is %s, on line %d", i, entry.JSON(), line)
		}
	}
}

func TestNamesWithAnchorsAndTagsAreCutToo(t *testing.T) {
	for _, field := range []string{"&a%d k%[1]d: 1\n", "!!str k%d: 1\n"} {
		var text strings.Builder
		for i := range 3 * pieceFields {
			fmt.Fprintf(&text, field, i)
		}
		_, pieces := cutMappings(lexer.Tokenize(text.String()), pieceFields)
		if read := len(parse(t, text.String()).Entries()); len(pieces) != 2 || read != 3*pieceFields {
			t.Errorf("%q: %d pieces and %d fields", field, len(pieces), read)
		}
	}
}
