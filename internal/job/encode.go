package job

import (
	"bytes"
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"time"
)

// AppendJSON appends the job's canonical form, which is one line and a legal
// SQS message body. Parse reads it back as the job that Parse once returned.
//
// It does not use encoding/json, because [Job.Digest] hashes these very bytes and the
// digests are stored. A library may change how it escapes text, and then a job that is
// submitted again would no longer match its record.
func (j *Job) AppendJSON(dst []byte) []byte {
	out := objectWriter(append(dst, '{'))
	out.addString("api", j.API)
	out.addString("key", j.Key)
	out.addString("id", j.ID)
	out.addString("method", j.EffectiveMethod())
	out.addString("path", j.Path)
	out.addQuery(j.Query)
	addMap(&out, "headers", j.spelledHeaders(), AppendString)
	out.addBody(j.Kind, j.Body)
	addMap(&out, "cost", j.Cost, func(dst []byte, n int64) []byte { return strconv.AppendInt(dst, n, 10) })
	if j.Urgent {
		out.addString("priority", "high")
	}
	out.addTime("not_before", j.NotBefore)
	out.addTime("expires_at", j.ExpiresAt)
	if len(j.Metadata) > 0 {
		out = append(out.startMember("metadata"), escapeNoncharacters(compact(j.Metadata))...)
	}
	if j.Notify != nil {
		out = appendList(out.startMember("notify"), j.Notify)
	}
	out.addString("task_token", j.TaskToken)
	return append(out, '}')
}

// MarshalJSON returns the canonical form. Prefer AppendJSON: json.Marshal goes
// on to escape <, > and & in what this returns, which changes a JSON body's
// bytes, though not its meaning. Package plainjson leaves them alone.
func (j Job) MarshalJSON() ([]byte, error) { return j.AppendJSON(nil), nil }

// UnmarshalJSON is Parse.
func (j *Job) UnmarshalJSON(data []byte) error {
	parsed, err := Parse(data)
	if err != nil {
		return err
	}
	*j = parsed
	return nil
}

// An objectWriter is JSON text that ends inside an open object. Its add methods leave
// out a member that has no value.
type objectWriter []byte

// startMember returns the text with a name added, ready for the value.
func (o objectWriter) startMember(name string) []byte {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	return append(AppendString(o, name), ':')
}

func (o *objectWriter) addString(name, value string) {
	if value != "" {
		*o = AppendString(o.startMember(name), value)
	}
}

func (o *objectWriter) addTime(name string, t time.Time) {
	if !t.IsZero() {
		o.addString(name, t.UTC().Format(time.RFC3339Nano))
	}
}

// addQuery writes each name once, where it first appears, with a list if it has several
// values.
func (o *objectWriter) addQuery(params []Param) {
	if len(params) == 0 {
		return
	}
	values := map[string][]string{}
	for _, p := range params {
		values[p.Name] = append(values[p.Name], p.Value)
	}
	*o = append(o.startMember("query"), '{')
	for _, p := range params {
		list := values[p.Name]
		if len(list) == 1 {
			*o = AppendString(o.startMember(p.Name), list[0])
		} else if len(list) > 1 {
			*o = appendList(o.startMember(p.Name), list)
		}
		delete(values, p.Name)
	}
	*o = append(*o, '}')
}

func (o *objectWriter) addBody(kind BodyKind, body []byte) {
	switch {
	case kind == NoBody:
	case kind == BinaryBody:
		*o = append(o.startMember("body_base64"), '"')
		*o = base64.StdEncoding.AppendEncode(*o, body)
		*o = append(*o, '"')
	case kind == TextBody:
		*o = AppendString(o.startMember("body"), string(body))
	case survivesInline(body):
		*o = append(o.startMember("body"), body...)
	default:
		*o = AppendString(o.startMember("body_json"), string(body))
	}
}

// survivesInline reports whether a JSON body, written as the value of "body",
// passes through SQS and Parse unchanged.
func survivesInline(body []byte) bool {
	isStringOrNull := len(body) == 0 || body[0] == '"' || body[0] == 'n'
	return !isStringOrNull && !hasNoncharacters(body) && bytes.Equal(body, compact(body))
}

func addMap[V any](o *objectWriter, name string, m map[string]V, appendValue func([]byte, V) []byte) {
	if len(m) == 0 {
		return
	}
	*o = append(o.startMember(name), '{')
	for _, key := range slices.Sorted(maps.Keys(m)) {
		*o = appendValue(o.startMember(key), m[key])
	}
	*o = append(*o, '}')
}

func appendList(dst []byte, values []string) []byte {
	dst = append(dst, '[')
	for i, value := range values {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = AppendString(dst, value)
	}
	return append(dst, ']')
}
