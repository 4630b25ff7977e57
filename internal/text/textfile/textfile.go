// Package textfile turns a file, however it was saved, into UTF-8 with LF line
// ends and no byte order mark. What it cannot read for certain it refuses.
//
// The decoding is done by golang.org/x/text. This package has only what x/text
// lacks: it recognises UTF-16 and UTF-32 that have no mark, and it refuses damaged
// text with its line, where x/text would put in U+FFFD and let a job go out with the
// wrong content.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
)

const (
	// sampleSize is how much of a file's start decides its encoding. It must not
	// exceed the buffer of a [transform.Reader].
	sampleSize = 4096

	byteOrderMark = '\uFEFF'
)

// An Error says where a file stops being readable text, and why.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// refuse returns an Error at the first line. The [normalizer] moves it to the line
// that it has reached.
func refuse(format string, args ...any) error {
	return &Error{Line: 1, Message: fmt.Sprintf(format, args...)}
}

// NewReader reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark
// and with any line ends. On anything else it returns the text so far and then
// an *Error.
func NewReader(r io.Reader) io.Reader { return NewFallbackReader(r, decodeUTF8) }

// NewDecodingReader is NewReader for a file in a legacy encoding that the user
// has named.
func NewDecodingReader(r io.Reader, e encoding.Encoding) io.Reader {
	return NewFallbackReader(e.NewDecoder().Reader(r), refuseReplacements)
}

// NewFallbackReader is NewReader with another decoder than UTF-8's for a file that has
// no byte order mark and is not UTF-16 or UTF-32.
func NewFallbackReader(r io.Reader, fallback Decoder) io.Reader {
	return transform.NewReader(r, &normalizer{fallback: fallback, line: 1, previous: '\n'})
}

// A Decoder is the Transform method of a [transform.Transformer]. It writes only whole
// characters, and stops at damage with an *Error, whose Line the reader fills in.
type Decoder func(dst, src []byte, atEOF bool) (nDst, nSrc int, err error)

// Decode is NewReader for a whole file. It may return data itself.
func Decode(data []byte) ([]byte, error) {
	if utf8.Valid(data) && bytes.IndexByte(data, '\r') < 0 && bytes.IndexByte(data, 0) < 0 &&
		!bytes.ContainsRune(data, byteOrderMark) {
		return data, nil
	}
	text, err := io.ReadAll(NewReader(bytes.NewReader(data)))
	if err != nil {
		return nil, err
	}
	return text, nil
}

// A normalizer decodes a file, turns its line ends into LF and counts its lines.
type normalizer struct {
	transform.NopResetter
	fallback Decoder
	decode   Decoder // nil until the encoding is recognised
	line     int
	previous rune
}

func (n *normalizer) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	if n.decode == nil {
		if len(src) < sampleSize && !atEOF {
			return 0, 0, transform.ErrShortSrc
		}
		n.decode, err = recognise(src[:min(len(src), sampleSize)], n.fallback)
		if err != nil {
			return 0, 0, err
		}
	}
	decoded, nSrc, err := n.decode(dst, src, atEOF)

	text := dst[:0] // The text only shrinks, so it can be rewritten in place.
	for rest := dst[:decoded]; len(rest) > 0; {
		c, size := utf8.DecodeRune(rest)
		rest = rest[size:]
		if c == 0 {
			err = refuse("a NUL character: the file is not text, or mixes encodings; save it as UTF-8")
			break
		}
		switch {
		case c == byteOrderMark && (n.previous == '\n' || n.previous == '\r'):
			continue // Files that were joined end to end have a mark at the start of each.
		case c == '\n' && n.previous == '\r':
		case c == '\n' || c == '\r':
			text = append(text, '\n')
			n.line++
		default:
			text = utf8.AppendRune(text, c)
		}
		n.previous = c
	}

	if refusal, ok := errors.AsType[*Error](err); ok {
		refusal.Line = n.line
	}
	return len(text), nSrc, err
}
