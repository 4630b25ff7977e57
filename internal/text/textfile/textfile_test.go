package textfile

import (
	"errors"
	"flag"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"pgregory.net/rapid"
)

func TestEveryUnicodeFormReadsAlike(t *testing.T) {
	forms := []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		unicode.UTF16(unicode.BigEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM),
		utf32.UTF32(utf32.BigEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
	}
	rapid.Check(t, func(t *rapid.T) {
		line := rapid.StringOfN(rapid.RuneFrom([]rune("a, é一語😀\uFFFD")), 0, 20, -1).Draw(t, "line")
		want := strings.Repeat(line+",some,text\n", rapid.IntRange(1, 900).Draw(t, "lines"))
		saved := strings.ReplaceAll(want, "\n", rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(t, "end"))
		for _, form := range forms {
			data, _ := form.NewEncoder().String(saved)
			streamed, err := io.ReadAll(NewReader(iotest.HalfReader(strings.NewReader(data))))
			whole, wholeErr := Decode([]byte(data))
			if err != nil || wholeErr != nil || string(streamed) != want || string(whole) != want {
				t.Fatalf("%v: got %.60q, %v and %.60q, %v", form, streamed, err, whole, wholeErr)
			}
		}
	})
}

func TestJoinedFilesLoseEachMark(t *testing.T) {
	got, err := Decode([]byte("\uFEFFa\r\n\uFEFFb\uFEFFc"))
	if want := "a\nb\uFEFFc"; err != nil || string(got) != want {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func TestRefusals(t *testing.T) {
	for data, want := range map[string]string{
		"a\r\nb\r\nZo\xeb":                 "line 3: byte 0xEB is not UTF-8",
		"a\n\xe4\xb8":                      "line 2: byte 0xE4",
		"\xff\xfea\x00\n\x00\x00\xd8a\x00": "line 2: broken UTF-16",
		"\xff\xfea\x00b":                   "line 1: broken UTF-16",
		"\xff\xfe\x00\x00\x00\x00\x11\x00": "line 1: broken UTF-32",
		"\xff\xfe\xfd\xff\n\x00\x00\xdc":   "line 2: broken UTF-16",
		"a line of some length\nb\x00":     "line 2: a NUL",
		"PK\x03\x04\x14\x00":               "line 1: this is a workbook",
	} {
		if _, err := Decode([]byte(data)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("Decode(%q): %v, want %s", data, err, want)
		}
	}
}

func TestDamageInANamedEncodingIsRefused(t *testing.T) {
	got, err := io.ReadAll(NewDecodingReader(strings.NewReader("a\nb\x81"), japanese.ShiftJIS))
	if string(got) != "a\nb" || err == nil || !strings.HasPrefix(err.Error(), "line 2: the text is not in the encoding") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestReadErrorsPassThrough(t *testing.T) {
	_, err := io.ReadAll(NewReader(io.MultiReader(strings.NewReader("some text\xc3"), iotest.ErrReader(io.ErrClosedPipe))))
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

// TestMain fixes the seed of the property tests; -rapid.seed chooses another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
