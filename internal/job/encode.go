package job

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"
)

// AppendJSON appends the job's canonical form, which is one line and a legal
// SQS message body. Parse reads it back as the job that Parse once returned.
func (j *Job) AppendJSON(dst []byte) []byte {
	o := object(append(dst, '{'))
	o.text("api", j.API)
	o.text("key", j.Key)
	o.text("id", j.ID)
	o.text("method", j.method())
	o.text("path", j.Path)
	o.query(j.Query)
	members(&o, "headers", j.spelledHeaders(), AppendString)
	o.body(j.Kind, j.Body)
	members(&o, "cost", j.Cost, func(dst []byte, n int64) []byte { return strconv.AppendInt(dst, n, 10) })
	if j.Urgent {
		o.text("priority", "high")
	}
	o.instant("not_before", j.NotBefore)
	o.instant("expires_at", j.ExpiresAt)
	if len(j.Metadata) > 0 {
		o = append(o.name("metadata"), escapeNoncharacters(compact(j.Metadata))...)
	}
	if j.Notify != nil {
		o = appendList(o.name("notify"), j.Notify)
	}
	o.text("task_token", j.TaskToken)
	return append(o, '}')
}

// MarshalJSON returns the canonical form. Prefer AppendJSON: json.Marshal goes
// on to escape <, > and & in what this returns, which changes a JSON body's
// bytes, though not its meaning. A json.Encoder with SetEscapeHTML(false) does not.
func (j Job) MarshalJSON() ([]byte, error) { return j.AppendJSON(nil), nil }

// UnmarshalJSON is Parse.
func (j *Job) UnmarshalJSON(data []byte) error {
	parsed, err := Parse(data)
	if err == nil {
		*j = parsed
	}
	return err
}

// digestSize is 128 bits, which no two jobs share by chance.
const digestSize = 16

// Digest returns a hash of all but the job's identity and task token. Spacing
// and the order of fields, headers, query names and metadata do not change it.
// Nor does the letter case of a header's name. The order of a body's keys does,
// since they are sent as written.
func (j *Job) Digest() string {
	content := *j
	content.API = ""
	content.Key = ""
	content.ID = ""
	content.TaskToken = ""
	content.HeaderSpellings = nil
	content.Query = slices.Clone(j.Query)
	slices.SortStableFunc(content.Query, func(a, b Param) int { return cmp.Compare(a.Name, b.Name) })
	content.Metadata = sortKeys(j.Metadata)
	sum := sha256.Sum256(content.AppendJSON(make([]byte, 0, 256+len(j.Body))))
	return hex.EncodeToString(sum[:digestSize])
}

// sortKeys respells JSON in one way, whatever its order and escapes.
func sortKeys(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	var v any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&v) != nil {
		return data
	}
	sorted, err := json.Marshal(v)
	if err != nil {
		return data
	}
	return sorted
}

// An object is JSON text that ends inside an open object.
type object []byte

// name starts a member.
func (o object) name(name string) []byte {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	return append(AppendString(o, name), ':')
}

func (o *object) text(name, value string) {
	if value != "" {
		*o = AppendString(o.name(name), value)
	}
}

func (o *object) instant(name string, t time.Time) {
	if !t.IsZero() {
		o.text(name, t.UTC().Format(time.RFC3339Nano))
	}
}

func (o *object) query(params []Param) {
	if len(params) == 0 {
		return
	}
	values := map[string][]string{}
	for _, p := range params {
		values[p.Name] = append(values[p.Name], p.Value)
	}
	*o = append(o.name("query"), '{')
	for _, p := range params {
		list := values[p.Name]
		if len(list) == 1 {
			*o = AppendString(o.name(p.Name), list[0])
		} else if len(list) > 1 {
			*o = appendList(o.name(p.Name), list)
		}
		delete(values, p.Name)
	}
	*o = append(*o, '}')
}

func (o *object) body(kind BodyKind, body []byte) {
	switch {
	case kind == NoBody:
	case kind == BinaryBody:
		*o = append(base64.StdEncoding.AppendEncode(append(o.name("body_base64"), '"'), body), '"')
	case kind == TextBody:
		*o = AppendString(o.name("body"), string(body))
	case survivesInline(body):
		*o = append(o.name("body"), body...)
	default:
		*o = AppendString(o.name("body_json"), string(body))
	}
}

// survivesInline reports whether a JSON body, written as the value of "body",
// passes through SQS and Parse unchanged.
func survivesInline(body []byte) bool {
	isStringOrNull := len(body) == 0 || body[0] == '"' || body[0] == 'n'
	return !isStringOrNull && !hasNoncharacters(body) && bytes.Equal(body, compact(body))
}

func members[V any](o *object, name string, m map[string]V, appendValue func([]byte, V) []byte) {
	if len(m) == 0 {
		return
	}
	*o = append(o.name(name), '{')
	for _, key := range slices.Sorted(maps.Keys(m)) {
		*o = appendValue(o.name(key), m[key])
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
