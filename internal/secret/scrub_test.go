package secret

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
)

func TestScrub(t *testing.T) {
	for _, c := range []struct{ secret, text, want string }{
		{"ab/cd+ef==", `x ab/cd+ef==ab/cd+ef== y`, `x [redacted][redacted] y`},
		{"ab/cd+ef==", `"ab\/cd\u002Bef=="`, `"[redacted]"`},
		{"ab/cd+ef==", `?k=ab/cd%2bef%3D%3d&n=1`, `?k=[redacted]&n=1`},
		{"ab/cd+ef==", `AB/CD+EF== ab/cd+ef=`, `AB/CD+EF== ab/cd+ef=`},
		{"hunter2", `"hunter2"`, `"[redacted]"`},
		{"a", `{"a": "banana"}`, `{"a": "banana"}`},
		{"true", `{"ok": true}`, `{"ok": true}`},
		{"secret", `the secretary`, `the secretary`},
		{"12345678", `[12345678, "12345678", 9123456789]`, `[0, "0", 9123456789]`},
	} {
		var s Scrubber
		s.Add(c.secret)
		if got := s.String(c.text); got != c.want {
			t.Errorf("%q in %s gave %s, want %s", c.secret, c.text, got, c.want)
		}
	}
}

func TestScrubMasksTheLongerOfNestedSecretsWhole(t *testing.T) {
	var s Scrubber
	s.Add("client-id", "client-id:private-part")
	if got := s.String("client-id:private-part"); got != Mask {
		t.Error(got)
	}
}

func TestScrubFindsAnySecretUnderAnyEncoder(t *testing.T) {
	quote := func(s string) string { b, _ := json.Marshal(s); return string(b[1 : len(b)-1]) }
	encoders := map[string]func(string) string{
		"raw": strings.Clone, "query": url.QueryEscape, "path": url.PathEscape, "json": quote, "html": html.EscapeString,
		"query twice":   func(s string) string { return url.QueryEscape(url.QueryEscape(s)) },
		"json twice":    func(s string) string { return quote(quote(s)) },
		"query in json": func(s string) string { return quote(url.PathEscape(s)) },
	}
	alphabet := []rune(`abXY25u /+=&%\"'<>;#-_.é😀`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		runes := make([]rune, 8+random.IntN(20))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		var s Scrubber
		s.Add(string(runes))
		for name, encode := range encoders {
			if got := s.String("(" + encode(string(runes)) + ")"); got != "("+Mask+")" {
				t.Fatalf("%q as %s: %s", string(runes), name, got)
			}
		}
	}
}

func TestScrubbedErrorMatchesButDoesNotUnwrap(t *testing.T) {
	var s Scrubber
	s.Add("planted-secret")
	err := s.Error(fmt.Errorf("sending planted-secret: %w", io.EOF))
	if err.Error() != "sending [redacted]: EOF" || !errors.Is(err, io.EOF) || errors.Unwrap(err) != nil {
		t.Errorf("got %v", err)
	}
}

func BenchmarkScrub(b *testing.B) {
	body := bytes.Repeat([]byte(`{"id": 4711, "name": "Invoice", "total": 12.50},`), 2000)
	var s Scrubber
	s.Add("test-ifKq2LmZx81/Tb7Vw")
	b.Run("scrub", func(b *testing.B) {
		b.SetBytes(int64(len(body)))
		for b.Loop() {
			s.Bytes(body)
		}
	})
	b.Run("baseline-copy", func(b *testing.B) {
		b.SetBytes(int64(len(body)))
		for b.Loop() {
			_ = bytes.Clone(body)
		}
	})
}
