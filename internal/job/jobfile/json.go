package jobfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// A jsonSource reads JSON in any layout. It only finds where each job ends, and leaves
// the syntax to [job.Parse]. A json.Decoder will not do, since it cannot go on after a
// mistake, and would buffer a value of any size.
type jsonSource struct {
	in        *bufio.Reader
	templates templates
	// line and column are those of the next byte.
	line, column int
	// arrayLine is where the open array started, or 0.
	arrayLine int
	value     []byte
}

func (s *jsonSource) next() (Entry, error) {
	first, err := s.skipToValue()
	if err != nil {
		return Entry{}, err
	}
	entry := Entry{Line: s.line}
	s.value = s.value[:0]
	if first == '{' || first == '[' {
		err = s.readNested()
	} else {
		err = s.readStray()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return Entry{}, err
	}
	if len(s.value) <= job.MaxEncoded {
		s.value = bytes.TrimRight(s.value, " \t\n")
	}

	entry.Job, err = s.parseJob(s.value)
	if err != nil {
		line := entry.Line
		if jobErr, ok := errors.AsType[*job.Error](err); ok {
			line += bytes.Count(s.value[:min(jobErr.Offset, len(s.value))], []byte("\n"))
		}
		return Entry{Line: entry.Line}, &Error{Line: line, Err: err}
	}
	return entry, nil
}

func (s *jsonSource) parseJob(data []byte) (job.Job, error) {
	if !s.templates.makesJobs {
		return s.templates.complete(data, data)
	}
	if !gjson.ValidBytes(data) || len(data) > job.MaxEncoded {
		return job.Parse(data) // Parse fails too, and says what is wrong.
	}
	j, err := s.templates.route.Job(data, s.templates.contentType)
	if err != nil || !wantsBody(&j) {
		return j, err
	}
	j.Kind = job.JSONBody
	j.Body = []byte(gjson.GetBytes(data, "@ugly").Raw)
	return j, j.Check()
}

func (s *jsonSource) peek() (byte, error) {
	b, err := s.in.ReadByte()
	if err != nil {
		return 0, err
	}
	return b, s.in.UnreadByte()
}

// consume moves past the byte that peek returned. Of a value that is too large it
// keeps just enough for job.Parse to say so.
func (s *jsonSource) consume(b byte) {
	_, _ = s.in.ReadByte() // This cannot fail after peek.
	s.column++
	if b == '\n' {
		s.line++
		s.column = 0
	}
	if len(s.value) <= job.MaxEncoded {
		s.value = append(s.value, b)
	}
}

func isSpace(b byte) bool { return b == ' ' || b == '\n' || b == '\t' }

// skipToValue passes what may stand between jobs, and peeks at what follows.
func (s *jsonSource) skipToValue() (byte, error) {
	for {
		b, err := s.peek()
		switch {
		case errors.Is(err, io.EOF) && s.arrayLine != 0:
			return 0, errorAt(s.arrayLine, "the array that starts here has no closing ]; is the file cut short?")
		case err != nil:
			return 0, err
		case b == '[' && s.arrayLine == 0:
			s.arrayLine = s.line
		case b == ']' && s.arrayLine != 0:
			s.arrayLine = 0
		case !isSpace(b) && b != ',':
			return b, nil
		}
		s.consume(b)
	}
}

// readNested reads to the bracket that closes the first. If that is missing it
// stops before a line that can only be the start of the next job.
func (s *jsonSource) readNested() error {
	var (
		indent            = s.column
		depth             int
		inString, escaped bool
		lineStart         bool
		last              byte // the last byte that was not a space
	)
	for {
		b, err := s.peek()
		if err != nil {
			return err
		}
		valueFits := last == ':' || last == '[' || (last == ',' && depth > 1)
		if b == '{' && lineStart && s.column <= indent && !valueFits {
			return nil
		}
		s.consume(b)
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
func (s *jsonSource) readStray() error {
	for {
		b, err := s.peek()
		endsItem := s.arrayLine != 0 && (b == ',' || b == ']')
		if err != nil || b == '\n' || endsItem {
			return err
		}
		s.consume(b)
	}
}
