package job

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/text/spell"
)

// Size limits. Those without a unit are in bytes.
const (
	// MaxBody bounds a request's body, and the part of a reply that is kept: a
	// worker holds several of each in memory.
	MaxBody = 10 << 20
	// MaxFields bounds all of a job but its body and identity, so that it always
	// fits a queue message and a table item.
	MaxFields = 32 << 10
	// MaxName bounds an id, a key and an API's name, which together make a key
	// in a table.
	MaxName = 256
	// MaxBatch bounds the jobs in one request, which is answered only when all
	// of them are queued.
	MaxBatch = 1000
	// MaxEncoded bounds the JSON of a job or a batch. It has room for the largest
	// body with each byte written as a six-byte escape.
	MaxEncoded = 64 << 20

	// maxCost keeps the sum of millions of costs inside an int64.
	maxCost = 1e12
)

// methods leaves out CONNECT, which picks a host, and TRACE, which echoes the
// credentials.
var methods = []string{
	"GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "QUERY", "SEARCH", "MERGE", "PURGE",
	"COPY", "MOVE", "LINK", "UNLINK", "LOCK", "UNLOCK", "MKCOL", "PROPFIND", "PROPPATCH", "REPORT",
}

// Check refuses a job that is wrong whatever the configuration says. An empty
// Method counts as its default. The error is of type *Error.
func (j *Job) Check() error {
	if err := j.check(); err != nil {
		return err
	}
	return nil // A nil *Error would not be a nil error.
}

func (j *Job) check() *Error {
	checks := []func(*Job) *Error{
		(*Job).checkSize,
		(*Job).checkDepth,
		(*Job).checkIdentity,
		(*Job).checkRequest,
		(*Job).checkHeaders,
		(*Job).checkOptions,
	}
	for _, check := range checks {
		if err := check(j); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) checkSize() *Error {
	if len(j.Body) > MaxBody {
		return TooLarge("body", "%d bytes, and the limit is %d MiB", len(j.Body), MaxBody>>20)
	}

	var query, headers, cost, notify int
	for _, p := range j.Query {
		query += len(p.Name) + len(p.Value) + len("=&")
	}
	for name, value := range j.Headers {
		headers += len(name) + len(value) + len(": ")
	}
	for name := range j.Cost {
		cost += len(name) + 8
	}
	for _, name := range j.Notify {
		notify += len(name) + len(",")
	}

	sizes := []int{len(j.Path), query, headers, cost, notify, len(j.Metadata), len(j.TaskToken)}
	names := []string{"path", "query", "headers", "cost", "notify", "metadata", "task_token"}
	total := 0
	for _, size := range sizes {
		total += size
	}
	if total > MaxFields {
		return errFieldsTooLarge(names[slices.Index(sizes, slices.Max(sizes))])
	}
	return nil
}

func errFieldsTooLarge(largest string) *Error {
	return TooLarge(largest, "apart from its body, a job is at most %d KiB", MaxFields>>10)
}

func (j *Job) checkIdentity() *Error {
	for _, field := range []Param{{"api", j.API}, {"key", j.Key}, {"id", j.ID}} {
		if len(field.Value) > MaxName {
			return errorf(field.Name, "is %d bytes long, and the limit is %d", len(field.Value), MaxName)
		}
		if err := checkPrintable(field.Value); err != nil {
			return errorf(field.Name, "%v", err)
		}
	}
	return nil
}

func checkPrintable(s string) error {
	if !utf8.ValidString(s) {
		return errors.New("is not UTF-8")
	}
	for _, c := range s {
		switch {
		case c == '\n' || c == '\r':
			return errors.New("must not hold a line break")
		case unicode.IsControl(c) || c == 0xFFFE || c == 0xFFFF:
			return fmt.Errorf("must not hold the control character %U", c)
		}
	}
	return nil
}

func (j *Job) checkRequest() *Error {
	method := j.EffectiveMethod()
	if !slices.Contains(methods, method) {
		return errorf("method", "%q is not a method that a job can use; %s", excerpt(method), spell.Hint(method, methods))
	}
	if err := checkPath(j.Path); err != nil {
		return errorf("path", "%v", err)
	}
	for _, p := range j.Query {
		if p.Name == "" || !utf8.ValidString(p.Name) || !utf8.ValidString(p.Value) {
			return errorf("query", "each parameter needs a name, and must be UTF-8")
		}
	}
	if j.Kind == TextBody && !utf8.Valid(j.Body) {
		return errorf("body", "is not UTF-8; send bytes as body_base64")
	}
	return nil
}

func (j *Job) checkOptions() *Error {
	for name, amount := range j.Cost {
		if name == "" || amount < 0 || amount > maxCost {
			return errorf("cost", "each amount needs a name, and a value from 0 to %d", int64(maxCost))
		}
	}
	switch {
	case outOfRange(j.NotBefore):
		return errorf("not_before", "must lie in the years %d to %d", firstYear, lastYear)
	case outOfRange(j.ExpiresAt):
		return errorf("expires_at", "must lie in the years %d to %d", firstYear, lastYear)
	case !j.ExpiresAt.IsZero() && !j.ExpiresAt.After(j.NotBefore):
		return errorf("expires_at", "must be later than not_before")
	case slices.Contains(j.Notify, ""):
		return errorf("notify", "has a target without a name")
	}
	return nil
}

// The years that both Unix time and RFC 3339 can write.
const (
	firstYear = 1970
	lastYear  = 9999
)

func outOfRange(t time.Time) bool {
	return !t.IsZero() && (t.UTC().Year() < firstYear || t.UTC().Year() > lastYear)
}
