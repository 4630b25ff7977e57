package job

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// maxFormDepth is as deep as the most lenient form parsers read.
const maxFormDepth = 32

// encodeForm writes a JSON object as a=1&b[c]=2&d[0]=3, in the order written.
// [net/url.Values] will not do, since it sorts the names and has no nesting.
func encodeForm(body []byte) ([]byte, error) {
	object := gjson.ParseBytes(body)
	if !object.IsObject() {
		return nil, errorf("body",
			"is %s, and the call is sent as a form: "+
				"write an object, or set the job's Content-Type to application/json",
			describeKind(object))
	}
	var f formEncoder
	if err := f.addMembers("", object, 0); err != nil {
		return nil, err
	}
	return f.encoded, nil
}

func isJSONDocument(text []byte) bool {
	text = bytes.TrimSpace(text)
	startsLikeJSON := bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
	return startsLikeJSON && json.Valid(text)
}

type formEncoder struct {
	encoded []byte
	// nameBytes counts the bytes of the names that were built, whether written or not.
	nameBytes int
}

// add writes a value under a name that is already escaped. A form has no null and
// no empty list. Both go as an empty value, by which form APIs clear a field.
func (f *formEncoder) add(name string, v gjson.Result, depth int) *Error {
	// A name is repeated for every value under it, so a small body can make a huge form.
	f.nameBytes += len(name)
	switch {
	case f.nameBytes > 2*MaxBody:
		return errFormTooLarge()
	case depth > maxFormDepth:
		return errorf("body", "is nested more than %d deep, which a form cannot be", maxFormDepth)
	case v.IsObject():
		return f.addMembers(name, v, depth)
	case v.IsArray():
		return f.addItems(name, v, depth)
	case v.Type == gjson.Null:
		return f.write(name, "")
	}
	value, err := readScalar(v)
	if err != nil {
		return errorf("body", "%s %v, which a form cannot carry", excerpt(name), err)
	}
	return f.write(name, value)
}

func (f *formEncoder) addMembers(parent string, object gjson.Result, depth int) *Error {
	for key, value := range object.ForEach {
		name, err := readString(key)
		// Servers find brackets after decoding, so no escape keeps them inside a name.
		// At the top they are the user's own nesting, as in the column "metadata[plan]".
		hasInnerBracket := parent != "" && strings.ContainsAny(name, "[]")
		if err != nil || name == "" || hasInnerBracket {
			return errorf("body", "%s cannot be a name in a form", excerpt(key.Raw))
		}
		name = Escape(name)
		if parent != "" {
			name = parent + "[" + name + "]"
		}
		if err := f.add(name, value, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (f *formEncoder) addItems(name string, list gjson.Result, depth int) *Error {
	index := 0
	for _, item := range list.ForEach {
		if err := f.add(name+"["+strconv.Itoa(index)+"]", item, depth+1); err != nil {
			return err
		}
		index++
	}
	if index == 0 {
		return f.write(name, "")
	}
	return nil
}

func (f *formEncoder) write(name, value string) *Error {
	if len(f.encoded) > 0 {
		f.encoded = append(f.encoded, '&')
	}
	f.encoded = append(f.encoded, name...)
	f.encoded = append(f.encoded, '=')
	f.encoded = append(f.encoded, Escape(value)...)
	if len(f.encoded) > MaxBody {
		return errFormTooLarge()
	}
	return nil
}

func errFormTooLarge() *Error {
	return TooLarge("body", "as a form it is over the limit of %d MiB", MaxBody>>20)
}
