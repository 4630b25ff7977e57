package terminal

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestWriterEscapesHoweverTextIsSplit(t *testing.T) {
	const text = "a\x1b[2J\x07\r\x00\x7f\u009b\x9b\u202e\u2066\tZoë 👩‍🔬 שלום\n"
	const want = `a\u001b[2J\u0007\u000d\u0000\u007f\u009b\ufffd\u202e\u2066` + "\tZoë 👩‍🔬 שלום\n"
	for size := 1; size <= len(text); size++ {
		var got strings.Builder
		w := NewWriter(&got)
		for start := 0; start < len(text); start += size {
			piece := text[start:min(start+size, len(text))]
			if n, err := w.Write([]byte(piece)); n != len(piece) || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, len(piece), err)
			}
		}
		if got.String() != want {
			t.Errorf("in pieces of %d: got %q", size, got.String())
		}
	}
}

func TestJSONKeepsItsValue(t *testing.T) {
	const want = "\\\u202e\x7f\u009b\x1b"
	var out strings.Builder
	if err := json.NewEncoder(NewWriter(&out)).Encode(want); err != nil {
		t.Fatal(err)
	}
	var got string
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got != want {
		t.Errorf("%s reads as %q, %v", out.String(), got, err)
	}
}

func TestLine(t *testing.T) {
	if got := Line("a\nb\tc\x1b"); got != `a\u000ab\u0009c\u001b` {
		t.Errorf("got %s", got)
	}
}
