// Package jobfile reads files of jobs, one job at a time: JSON Lines, a JSON
// array, or CSV as spreadsheets save it.
//
// Start with jobfile.go, which picks the format, and then json.go or csv.go. For CSV,
// rows.go splits the text, and layout.go finds the delimiter and the header. joined.go,
// shortrows.go and formula.go refuse the kinds of damage that would otherwise send
// wrong data in silence.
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
// refer to the last four fields by their flags: --format, --delimiter, --encoding and
// --header-line.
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

// Error returns one line, even if it quotes text that holds line breaks or control
// codes.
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

// A source yields a file's jobs. If next returns an error and an Entry with a Line,
// only that job is bad. An error with no Line, such as io.EOF, ends the file.
type source interface {
	next() (Entry, error)
}

// Read yields each job of a file, holding one in memory at a time. The name is used in
// errors and as a hint of the format.
//
// Errors are of type *Error. Reading goes on after a bad job, and ends after a fault of
// the whole file. Some faults show only further on, such as a row that was broken in
// two, so no job should be sent before the end is reached.
func Read(name string, r io.Reader, options Options) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		src, err := open(name, r, options)
		if err != nil {
			if !errors.Is(err, io.EOF) {
				yield(Entry{}, withPosition(name, 0, err))
			}
			return
		}
		for {
			entry, err := src.next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				err = withPosition(name, entry.Line, err)
			}
			if !yield(entry, err) || entry.Line == 0 {
				return
			}
		}
	}
}

// withPosition gives an error its file, and its line unless it has one.
func withPosition(name string, line int, err error) error {
	if placed, ok := errors.AsType[*Error](err); ok {
		line = placed.Line
		err = placed.Err
	} else if unreadable, ok := errors.AsType[*textfile.Error](err); ok {
		line = unreadable.Line
		err = errors.New(unreadable.Message)
	}
	return &Error{Name: name, Line: line, Err: err}
}

func open(name string, r io.Reader, options Options) (source, error) {
	templates, err := compileTemplates(options)
	if err != nil {
		return nil, err
	}
	head, r, err := peek(r)
	if err != nil {
		return nil, err
	}
	csv, err := isCSV(name, head, options.Format)
	if err != nil {
		return nil, err
	}
	text, err := decode(r, options.Encoding, csv)
	if err != nil {
		return nil, err
	}
	if csv {
		return openCSV(text, templates, options)
	}
	return &jsonSource{in: bufio.NewReader(text), templates: templates, line: 1}, nil
}

// peek returns the start of r, and a reader of all of it.
func peek(r io.Reader) ([]byte, io.Reader, error) {
	head, err := io.ReadAll(io.LimitReader(r, sampleSize))
	if len(head) < sampleSize {
		return head, bytes.NewReader(head), err // A terminal would wait for a second end of file.
	}
	return head, io.MultiReader(bytes.NewReader(head), r), err
}

func isCSV(name string, head []byte, format string) (csv bool, err error) {
	switch strings.ToLower(format) {
	case "csv", "tsv":
		return true, nil
	case "json", "jsonl", "ndjson":
		return false, nil
	case "":
	default:
		return false, fmt.Errorf("--format is json or csv, not %q", format)
	}

	// A fault of encoding is reported later, with its line, when the file is read.
	text, _ := io.ReadAll(textfile.NewReader(bytes.NewReader(head)))
	text = bytes.TrimSpace(text)
	switch strings.ToLower(filepath.Ext(name)) {
	case ".json", ".jsonl", ".ndjson":
		return false, nil
	case ".csv", ".tsv", ".tab":
		return !bytes.HasPrefix(text, []byte(`{"`)), nil
	}
	startsLikeJSON := bytes.HasPrefix(text, []byte("[")) || bytes.HasPrefix(text, []byte("{"))
	hasJSONLine := bytes.Contains(text, []byte("\n{\""))
	return !startsLikeJSON && !hasJSONLine, nil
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
		encoding, err = ianaindex.IANA.Encoding(name) // Only this index has the DOS code pages.
	}
	if err != nil || encoding == nil {
		return nil, fmt.Errorf("--encoding %q is not known; "+
			"examples are utf-8, windows-1250, macintosh, cp850 and shift_jis",
			name)
	}
	return textfile.NewDecodingReader(r, encoding), nil
}
