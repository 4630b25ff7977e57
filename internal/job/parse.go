package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/text/textfile"
)

var fieldNames = []string{
	"path", "api", "key", "id", "method", "query", "headers", "body", "body_base64", "body_json",
	"cost", "priority", "not_before", "expires_at", "metadata", "notify", "task_token",
}

// Fields returns the names of a job's JSON fields.
func Fields() []string { return slices.Clone(fieldNames) }

// Parse reads one JSON object and checks it. A null field counts as absent.
// Errors are of type *Error. The job does not refer to data.
func Parse(data []byte) (Job, error) {
	if len(data) > MaxEncoded {
		return Job{}, TooLarge("", "a job's JSON is at most %d MiB", MaxEncoded>>20)
	}
	if err := checkSyntax(data); err != nil {
		return Job{}, err
	}
	j, err := parseObject(string(data))
	if err != nil {
		return Job{}, err
	}
	return j, nil
}

// ParseBatch reads a request body that holds one job or an array of jobs, in
// any encoding that package textfile reads. Errors are of type *Error; in an
// array their Field starts with the index, as in "[2].path".
func ParseBatch(data []byte) (jobs []Job, isArray bool, err error) {
	if len(data) > MaxEncoded {
		return nil, false, TooLarge("", "a request is at most %d MiB", MaxEncoded>>20)
	}
	data, err = textfile.Decode(data)
	if err != nil {
		return nil, false, errorf("", "%v", err)
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		jobs, err = parseArray(data)
		return jobs, true, err
	}
	j, err := Parse(data)
	if err != nil {
		return nil, false, err
	}
	return []Job{j}, false, nil
}

func parseArray(data []byte) ([]Job, error) {
	if err := checkSyntax(data); err != nil {
		return nil, err
	}
	jobs := []Job{}
	for _, item := range gjson.ParseBytes(data).ForEach {
		if len(jobs) == MaxBatch {
			return nil, TooLarge("", "a batch is at most %d jobs", MaxBatch)
		}
		j, err := parseObject(item.Raw)
		if err != nil {
			err.Field = strings.TrimSuffix(fmt.Sprintf("[%d].%s", len(jobs), err.Field), ".")
			err.Offset += item.Index
			return nil, err
		}
		jobs = append(jobs, j)
	}
	return jobs, nil
}

// parseObject reads a job from text that is known to be valid JSON.
func parseObject(text string) (Job, *Error) {
	object := gjson.Parse(text)
	if !object.IsObject() {
		return Job{}, errorf("", `a job is a JSON object such as {"path": "/contacts"}, not %s`, describeKind(object))
	}

	var (
		j    Job
		seen uint32 // one bit for each of fieldNames
	)
	for name, value := range object.ForEach {
		var err *Error
		i := slices.Index(fieldNames, name.Str)
		switch {
		case i < 0:
			err = unknownField(name.Str, object)
		case seen&(1<<i) != 0:
			err = errorf(name.Str, "given twice")
		default:
			seen |= 1 << i
			err = j.setField(name.Str, value)
		}
		if err != nil {
			err.Offset = max(err.Offset, name.Index)
			return Job{}, err
		}
	}

	j.Method = j.EffectiveMethod()
	if err := j.check(); err != nil {
		err.Offset = locate(object, err.Field)
		return Job{}, err
	}
	return j, nil
}

// locate returns the offset of a dotted field, or of as much of it as exists.
func locate(object gjson.Result, field string) int {
	outer, inner, nested := strings.Cut(field, ".")
	for name, value := range object.ForEach {
		if strings.EqualFold(name.Str, outer) {
			if nested {
				return locate(value, inner)
			}
			return name.Index
		}
	}
	return object.Index
}

func (j *Job) setField(field string, v gjson.Result) *Error {
	if v.Type == gjson.Null {
		return nil
	}
	var err error
	switch field {
	case "api":
		j.API, err = readIdentifier(v)
	case "key":
		j.Key, err = readIdentifier(v)
	case "id":
		j.ID, err = readIdentifier(v)
	case "method":
		j.Method, err = readString(v)
		j.Method = strings.ToUpper(strings.TrimSpace(j.Method))
	case "path":
		j.Path, err = readString(v)
	case "query":
		return eachMember(field, v, j.addParam)
	case "headers":
		return eachMember(field, v, j.addHeader)
	case "body", "body_base64", "body_json":
		err = j.setBody(field, v)
	case "cost":
		if v.IsObject() {
			return eachMember(field, v, j.addCost)
		}
		err = j.addCost("cost", v)
	case "priority":
		j.Urgent, err = readPriority(v)
	case "not_before":
		j.NotBefore, err = readTime(v)
	case "expires_at":
		j.ExpiresAt, err = readTime(v)
	case "metadata":
		j.Metadata = escapeNoncharacters(compact([]byte(v.Raw)))
	case "notify":
		j.Notify, err = readOneOrMore(v, readString)
	case "task_token":
		j.TaskToken, err = readString(v)
	}
	if err != nil {
		return errorf(field, "%v", err)
	}
	return nil
}

// eachMember calls add for each member of an object that is not null.
func eachMember(field string, object gjson.Result, add func(string, gjson.Result) error) *Error {
	if !object.IsObject() {
		return errorf(field, "must be an object of names and values, not %s", describeKind(object))
	}
	seen := map[string]bool{}
	for key, value := range object.ForEach {
		name, err := readString(key)
		switch {
		case len(seen) == MaxFields: // Each member is at least one byte.
			return errFieldsTooLarge(field)
		case err != nil:
		case seen[name]:
			err = errTwice
		case value.Type != gjson.Null:
			err = add(name, value)
		}
		if err != nil {
			return &Error{Field: field + "." + excerpt(name), Message: err.Error(), Offset: key.Index}
		}
		seen[name] = true
	}
	return nil
}

var errTwice = errors.New("given twice")

func (j *Job) addParam(name string, v gjson.Result) error {
	values, err := readOneOrMore(v, readScalar)
	for _, value := range values {
		j.Query = append(j.Query, Param{Name: name, Value: value})
	}
	return err
}

func (j *Job) addHeader(written string, v gjson.Result) error {
	name := http.CanonicalHeaderKey(written)
	if _, ok := j.Headers[name]; ok {
		return errTwice
	}
	values, err := readOneOrMore(v, readScalar)
	j.setHeader(name, written, strings.Join(values, ", "))
	return err
}

func (j *Job) addCost(name string, v gjson.Result) error {
	digits, _ := readScalar(v) // What is not a scalar fails below, as not a number.
	amount, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if err != nil || math.IsNaN(amount) || amount < 0 || amount > maxCost {
		return fmt.Errorf("must be a number from 0 to %d, not %s", int64(maxCost), excerpt(v.Raw))
	}
	if j.Cost == nil {
		j.Cost = map[string]int64{}
	}
	j.Cost[name] = int64(math.Ceil(amount))
	return nil
}

func (j *Job) setBody(field string, v gjson.Result) error {
	if j.Kind != NoBody {
		return errors.New("a job has only one of body, body_base64 and body_json")
	}
	if field == "body" && v.Type != gjson.String {
		j.Kind = JSONBody
		j.Body = compact([]byte(v.Raw))
		return nil
	}
	s, err := readString(v)
	if err != nil {
		return err
	}
	switch field {
	case "body":
		j.Kind = TextBody
		j.Body = []byte(s)
	case "body_json":
		j.Kind = JSONBody
		j.Body = []byte(s)
		if !json.Valid(j.Body) {
			return errors.New("the string does not hold valid JSON")
		}
	default:
		j.Kind = BinaryBody
		j.Body, err = decodeBase64(s)
	}
	return err
}
