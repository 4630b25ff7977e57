// Package jobfile reads files of jobs, one job at a time: JSON Lines, a JSON
// array, or CSV as spreadsheets save it.
package jobfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/job/route"
	"github.com/sluice/sluice/internal/text/terminal"
	"github.com/sluice/sluice/internal/text/textfile"
)

// sampleSize is how much of a file's start decides its format, its delimiter
// and which row is the header.
const sampleSize = 256 << 10

// Options says how to read a file. The zero value works everything out. Errors
// call the last four --format, --delimiter, --encoding and --header-line.
type Options struct {
	// Route holds templates whose fields are a row's columns or a JSON object's
	// members. With a Path, each row or object is data to make a job of. Without
	// one it is a job, and the templates supply the fields that it lacks.
	Route route.Spec
	// ContentType says which type is stated for a job, if any. It decides how the values in
	// a Body that is text are escaped. By default only the job's own header is known.
	ContentType func(*job.Job) string

	// Format is "json" (also for JSON Lines) or "csv".
	Format string
	// Delimiter is one character, or "tab".
	Delimiter string
	// Encoding is a name such as "windows-1251" or "shift_jis".
	Encoding string
	// HeaderLine is the line of a CSV file that names its columns.
	HeaderLine int
}

// An Entry is a checked job and the line on which it starts.
type Entry struct {
	Job  job.Job
	Line int
}

// An Error is a mistake in a file. Line is 0 if it has no one place.
type Error struct {
	Name string
	Line int
	Err  error
}

// Error is one line, whatever the file's own text in it holds.
func (e *Error) Error() string {
	if e.Line == 0 {
		return terminal.Line(fmt.Sprintf("%s: %v", e.Name, e.Err))
	}
	return terminal.Line(fmt.Sprintf("%s:%d: %v", e.Name, e.Line, e.Err))
}

// Unwrap returns the cause, which for a bad job is a *job.Error.
func (e *Error) Unwrap() error { return e.Err }

func errorAt(line int, format string, args ...any) error {
	return &Error{Line: line, Err: fmt.Errorf(format, args...)}
}

// A source yields a file's jobs. An error beside a job's line costs only that
// job; one without a line, such as io.EOF, ends the file.
type source interface {
	next() (Entry, error)
}

// Read yields each job of a file, holding one in memory at a time. Errors are
// of type *Error. Reading goes on after a bad job, and ends after a fault of
// the whole file. Some faults show only further on, such as a row that was broken
// in two, so no job should be sent before the end is reached. The name is used in errors and as a hint of the format.
func Read(name string, r io.Reader, o Options) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		src, err := open(name, r, o)
		if err != nil {
			if !errors.Is(err, io.EOF) {
				yield(Entry{}, place(name, 0, err))
			}
			return
		}
		for {
			entry, err := src.next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				err = place(name, entry.Line, err)
			}
			if !yield(entry, err) || entry.Line == 0 {
				return
			}
		}
	}
}

// place gives an error its file, and its line unless it has one.
func place(name string, line int, err error) error {
	if placed, ok := errors.AsType[*Error](err); ok {
		line = placed.Line
		err = placed.Err
	} else if unreadable, ok := errors.AsType[*textfile.Error](err); ok {
		line = unreadable.Line
		err = errors.New(unreadable.Message)
	}
	return &Error{Name: name, Line: line, Err: err}
}

func open(name string, r io.Reader, o Options) (source, error) {
	t, err := compile(o)
	if err != nil {
		return nil, err
	}
	head, r, err := peek(r)
	if err != nil {
		return nil, err
	}
	csv, err := isCSV(name, head, o.Format)
	if err != nil {
		return nil, err
	}
	text, err := decode(r, o.Encoding, csv)
	if err != nil {
		return nil, err
	}
	if csv {
		return openTable(text, t, o)
	}
	return &objects{in: bufio.NewReader(text), templates: t, line: 1}, nil
}

// peek returns the start of r, and a reader of all of it.
func peek(r io.Reader) ([]byte, io.Reader, error) {
	head, err := io.ReadAll(io.LimitReader(r, sampleSize))
	if len(head) < sampleSize {
		return head, bytes.NewReader(head), err // a terminal would wait for a second end of file
	}
	return head, io.MultiReader(bytes.NewReader(head), r), err
}

func isCSV(name string, head []byte, format string) (bool, error) {
	switch strings.ToLower(format) {
	case "csv", "tsv":
		return true, nil
	case "json", "jsonl", "ndjson":
		return false, nil
	case "":
	default:
		return false, fmt.Errorf("--format is json or csv, not %q", format)
	}
	// The reader that follows reports a fault of encoding, with its place.
	text, _ := io.ReadAll(textfile.NewReader(bytes.NewReader(head)))
	text = bytes.TrimSpace(text)
	switch strings.ToLower(filepath.Ext(name)) {
	case ".json", ".jsonl", ".ndjson":
		return false, nil
	case ".csv", ".tsv", ".tab":
		return !bytes.HasPrefix(text, []byte(`{"`)), nil
	}
	return !bytes.HasPrefix(text, []byte("[")) && !bytes.HasPrefix(text, []byte("{")) && !bytes.Contains(text, []byte("\n{\"")), nil
}

func decode(r io.Reader, name string, csv bool) (io.Reader, error) {
	switch {
	case name == "" && csv:
		return newSpreadsheetReader(r), nil
	case name == "" || strings.HasPrefix(strings.ToLower(name), "utf"):
		return textfile.NewReader(r), nil
	}
	encoding, err := htmlindex.Get(name)
	if err != nil {
		encoding, err = ianaindex.IANA.Encoding(name) // has the DOS code pages
	}
	if err != nil || encoding == nil {
		return nil, fmt.Errorf("--encoding %q is not known; examples are utf-8, windows-1250, macintosh, cp850 and shift_jis", name)
	}
	return textfile.NewDecodingReader(r, encoding), nil
}
