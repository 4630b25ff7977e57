// Package textfile turns a file, however it was saved, into UTF-8 with LF line
// ends and no byte order mark. What it cannot read for certain it refuses.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
)

const (
	// chunkSize is how much is decoded at a time, and the sample from which an
	// encoding is recognised.
	chunkSize = 4096
	// lookahead is the most bytes that a decoder needs for one character.
	lookahead = 4

	byteOrderMark = '\uFEFF'
)

// An Error says where a file stops being readable text, and why.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// NewReader reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark
// and with any line ends. On anything else it returns the text so far and then
// an *Error.
func NewReader(r io.Reader) io.Reader { return newReader(r, decodeUTF8) }

// NewSpreadsheetReader is NewReader for files that a spreadsheet may have saved
// in Windows-1252. It accepts that encoding only while the result reads as
// Western European text.
func NewSpreadsheetReader(r io.Reader) io.Reader { return newReader(r, new(western).decode) }

// NewDecodingReader is NewReader for a file in a legacy encoding that the user
// has named.
func NewDecodingReader(r io.Reader, e encoding.Encoding) io.Reader {
	return newReader(e.NewDecoder().Reader(r), decodeConverted)
}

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

type reader struct {
	in       *bufio.Reader
	fallback decoder // for a file with no sign of its encoding
	decode   decoder
	out      bytes.Buffer
	err      error
	line     int
	previous rune
}

func newReader(r io.Reader, fallback decoder) *reader {
	return &reader{in: bufio.NewReaderSize(r, chunkSize), fallback: fallback, line: 1, previous: '\n'}
}

func (r *reader) Read(p []byte) (int, error) {
	for r.out.Len() == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.err = r.fill()
	}
	return r.out.Read(p)
}

// fill decodes the next chunk into r.out.
func (r *reader) fill() error {
	chunk, readErr := r.in.Peek(chunkSize)
	if r.decode == nil {
		kind := binaryKind(chunk)
		if kind != "" {
			return &Error{Line: 1, Message: "this is " + kind}
		}
		r.decode = recognise(chunk, r.fallback)
	}
	end := len(chunk)
	if !errors.Is(readErr, io.EOF) {
		end -= lookahead - 1 // a character may continue in the next chunk
	}
	used := 0
	for used < end {
		c, size, err := r.decode(chunk[used:], r.previous)
		if err == nil && c == 0 {
			err = errNUL
		}
		if err != nil {
			return &Error{Line: r.line, Message: err.Error()}
		}
		r.emit(c)
		used += size
	}
	if _, err := r.in.Discard(used); err != nil {
		return err
	}
	return readErr
}

func (r *reader) emit(c rune) {
	switch {
	case c == byteOrderMark && (r.previous == '\n' || r.previous == '\r'):
		return // files joined end to end have one at the start of each
	case c == '\n' && r.previous == '\r':
	case c == '\n' || c == '\r':
		r.out.WriteByte('\n')
		r.line++
	default:
		r.out.WriteRune(c)
	}
	r.previous = c
}
