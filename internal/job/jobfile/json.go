package jobfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// objects is the source for JSON in any layout. It only finds where each job
// ends, and leaves syntax to job.Parse: a json.Decoder could not go on after a
// mistake, and would buffer a value of any size.
type objects struct {
	in        *bufio.Reader
	templates templates
	// line and column are those of the next byte.
	line, column int
	// arrayLine is where the open array started, or 0.
	arrayLine int
	value     []byte
}

func (o *objects) next() (Entry, error) {
	first, err := o.skipToValue()
	if err != nil {
		return Entry{}, err
	}
	entry := Entry{Line: o.line}
	o.value = o.value[:0]
	if first == '{' || first == '[' {
		err = o.readNested()
	} else {
		err = o.readStray()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return Entry{}, err
	}
	if len(o.value) <= job.MaxEncoded {
		o.value = bytes.TrimRight(o.value, " \t\n")
	}
	entry.Job, err = o.job(o.value)
	if err != nil {
		line := entry.Line
		if fault, ok := errors.AsType[*job.Error](err); ok {
			line += bytes.Count(o.value[:min(fault.Offset, len(o.value))], []byte("\n"))
		}
		return Entry{Line: entry.Line}, &Error{Line: line, Err: err}
	}
	return entry, nil
}

func (o *objects) job(data []byte) (job.Job, error) {
	if !o.templates.whole {
		return o.templates.complete(data, data)
	}
	if !gjson.ValidBytes(data) || len(data) > job.MaxEncoded {
		return job.Parse(data) // for its account of what is wrong
	}
	j, err := o.templates.route.Job(data, o.templates.contentType)
	if err != nil || !wantsBody(&j) {
		return j, err
	}
	j.Kind = job.JSONBody
	j.Body = []byte(gjson.GetBytes(data, "@ugly").Raw)
	return j, j.Check()
}

func (o *objects) peek() (byte, error) {
	b, err := o.in.ReadByte()
	if err != nil {
		return 0, err
	}
	return b, o.in.UnreadByte()
}

// take moves past the byte that peek returned. Of a value that is too large it
// keeps just enough for job.Parse to say so.
func (o *objects) take(b byte) {
	_, _ = o.in.ReadByte() // cannot fail after peek
	o.column++
	if b == '\n' {
		o.line = o.line + 1
		o.column = 0
	}
	if len(o.value) <= job.MaxEncoded {
		o.value = append(o.value, b)
	}
}

func isSpace(b byte) bool { return b == ' ' || b == '\n' || b == '\t' }

// skipToValue passes what may stand between jobs, and peeks at what follows.
func (o *objects) skipToValue() (byte, error) {
	for {
		b, err := o.peek()
		switch {
		case errors.Is(err, io.EOF) && o.arrayLine != 0:
			return 0, errorAt(o.arrayLine, "the array that starts here has no closing ]; is the file cut short?")
		case err != nil:
			return 0, err
		case b == '[' && o.arrayLine == 0:
			o.arrayLine = o.line
		case b == ']' && o.arrayLine != 0:
			o.arrayLine = 0
		case !isSpace(b) && b != ',':
			return b, nil
		}
		o.take(b)
	}
}

// readNested reads to the bracket that closes the first. If that is missing it
// stops before a line that can only be the start of the next job.
func (o *objects) readNested() error {
	var (
		indent            = o.column
		depth             int
		inString, escaped bool
		lineStart         bool
		last              byte // the last that was not a space
	)
	for {
		b, err := o.peek()
		if err != nil {
			return err
		}
		valueFits := last == ':' || last == '[' || last == ',' && depth > 1
		if b == '{' && lineStart && o.column <= indent && !valueFits {
			return nil
		}
		o.take(b)
		switch {
		case b == '\n':
			inString = false
			escaped = false
			lineStart = true
		case inString:
			inString = escaped || b != '"'
			escaped = !escaped && b == '\\'
		case b == '"':
			inString = true
		case b == '{' || b == '[':
			depth++
		case b == '}' || b == ']':
			depth--
			if depth == 0 {
				return nil
			}
		}
		if !isSpace(b) {
			last = b
			lineStart = false
		}
	}
}

// readStray reads what is not a job, to the end of its line or array item.
func (o *objects) readStray() error {
	for {
		b, err := o.peek()
		if err != nil || b == '\n' || o.arrayLine != 0 && (b == ',' || b == ']') {
			return err
		}
		o.take(b)
	}
}
