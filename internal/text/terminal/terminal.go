// Package terminal keeps text that came from files, replies and servers from
// acting as commands to the terminal that shows it.
package terminal

import (
	"fmt"
	"io"
	"sync"
	"unicode"
	"unicode/utf8"
)

// A Writer escapes control characters other than line feeds and tabs, as in
// \u001b. JSON reads such an escape as the character itself, so JSON that passes
// through keeps its value. A Writer is safe for concurrent use.
type Writer struct {
	mu  sync.Mutex
	out io.Writer
	// partial is the start of a character that the next write will complete.
	partial []byte
}

// NewWriter returns a Writer that writes to out.
func NewWriter(out io.Writer) *Writer { return &Writer{out: out} }

// Raw returns the stream under w if w is a [Writer], and otherwise w. It is for
// the program's own control codes, and for asking whether it is a terminal.
func Raw(w io.Writer) io.Writer {
	if escaping, ok := w.(*Writer); ok {
		return escaping.out
	}
	return w
}

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	text := p
	if len(w.partial) > 0 {
		text = append(w.partial, p...)
	}
	end := wholeCharacters(text)
	w.partial = append([]byte(nil), text[end:]...)
	if _, err := w.out.Write(escape(text[:end], isUnsafeInOutput)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Line escapes what a [Writer] does, and line feeds and tabs too, so that text
// cannot pass for a line of the program's own.
func Line(text string) string {
	return string(escape([]byte(text), IsControl))
}

// IsControl reports whether c moves the cursor, starts a terminal's command or
// changes the order in which text is shown.
func IsControl(c rune) bool {
	if c < utf8.RuneSelf {
		return c < ' ' || c == 0x7F
	}
	return unicode.IsControl(c) || unicode.Is(unicode.Bidi_Control, c) || c == '\u2028' || c == '\u2029'
}

// isUnsafeInOutput spares the two control characters that lay out ordinary output.
func isUnsafeInOutput(c rune) bool {
	return IsControl(c) && c != '\n' && c != '\t'
}

// escape writes each unsafe character as \uXXXX. It also replaces bytes that are not
// UTF-8, which some terminals take for control characters. It returns text itself if
// there is nothing to escape.
func escape(text []byte, isUnsafe func(rune) bool) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(text); {
		c, size := utf8.DecodeRune(text[i:])
		isInvalid := c == utf8.RuneError && size == 1
		if isInvalid || isUnsafe(c) {
			out = append(out, text[copied:i]...)
			out = fmt.Appendf(out, `\u%04x`, c)
			copied = i + size
		}
		i += size
	}
	if out == nil {
		return text
	}
	return append(out, text[copied:]...)
}

// wholeCharacters returns the length of text without a last character that is cut.
func wholeCharacters(text []byte) int {
	for i := max(0, len(text)-utf8.UTFMax+1); i < len(text); i++ {
		if !utf8.FullRune(text[i:]) {
			return i
		}
	}
	return len(text)
}
