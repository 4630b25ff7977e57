package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/plainjson"
	"github.com/sluice/sluice/internal/text/spell"
	"github.com/sluice/sluice/internal/text/textfile"
)

// maxFieldsBody bounds a request that holds no job. It has room for the body of a
// request or a reply from which costs are read.
const maxFieldsBody = 4 << 20

// fields are the members of a JSON object, less those that are null. They are
// decoded one at a time, so that an error can name the one at fault.
type fields map[string]json.RawMessage

// readFields reads a body that is empty, or is an object with only known fields.
func readFields(w http.ResponseWriter, r *http.Request, known ...string) (fields, error) {
	data, err := readBody(w, r, maxFieldsBody)
	if err != nil {
		return nil, err
	}
	var all fields
	data, err = textfile.Decode(data)
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = json.Unmarshal(data, &all)
	}
	if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); wrongType {
		return nil, &job.Error{Message: "the body must be a JSON object"}
	}
	if err != nil {
		return nil, &job.Error{Message: "the body is not valid JSON: " + err.Error()}
	}

	given := fields{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !slices.Contains(known, name) {
			name = fmt.Sprintf("%.60s", name)
			return nil, &job.Error{Field: name, Message: "unknown field; " + spell.Hint(name, known)}
		}
		if string(all[name]) != "null" {
			given[name] = all[name]
		}
	}
	return given, nil
}

// pop removes a field, if it is there, and decodes it into v. If that fails, the
// error says that the field "must be" want.
func (f fields) pop(name string, v any, want string) error {
	raw, ok := f[name]
	delete(f, name)
	if ok && json.Unmarshal(raw, v) != nil {
		return &job.Error{Field: name, Message: "must be " + want}
	}
	return nil
}

// popDuration is [fields.pop] for a number of seconds.
func (f fields) popDuration(name string, d *time.Duration, longest time.Duration) error {
	var n float64
	err := f.pop(name, &n, "")
	if err != nil || n < 0 || n > longest.Seconds() {
		message := fmt.Sprintf("must be a number of seconds from 0 to %g", longest.Seconds())
		return &job.Error{Field: name, Message: message}
	}
	*d = time.Duration(n * float64(time.Second))
	return nil
}

// asJob reads the fields that are left as those of a job, whose path may be missing.
func (f fields) asJob() (job.Job, error) {
	_, hasPath := f["path"]
	if !hasPath {
		f["path"] = json.RawMessage(`"/"`)
	}
	data, _ := plainjson.Marshal(f) // each value was read as JSON
	j, err := job.Parse(data)
	if !hasPath {
		j.Path = ""
	}
	return j, err
}
