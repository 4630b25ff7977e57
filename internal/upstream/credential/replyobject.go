package credential

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// A replyObject is a form, or one object of a JSON reply. Its names are normalized.
type replyObject struct {
	// fields has the strings and numbers, and flags the booleans.
	fields  map[string]string
	flags   map[string]bool
	objects map[string]*replyObject
}

var separators = strings.NewReplacer("_", "", "-", "")

// normalize makes access_token, accessToken and ACCESS-TOKEN one name.
func normalize(name string) string {
	return strings.ToLower(separators.Replace(name))
}

// valuePattern matches a string, a value that is left out, or a bare word.
var valuePattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|:\s*,|[^\s"{}\[\]:,]+`)

// repairValues puts null for values that are not JSON, such as NaN or none at all.
// The parser would otherwise take the next member's name for the value.
func repairValues(text string) string {
	return valuePattern.ReplaceAllStringFunc(text, func(value string) string {
		switch {
		case value[0] == ':':
			return ":null,"
		case value[0] == '"' || gjson.Valid(value):
			return value
		}
		return "null"
	})
}

// stringPattern matches a string, even one that the end of the text cuts short.
var stringPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?`)

// isClosed reports whether the object that text begins with has an end.
func isClosed(text string) bool {
	depth := 0
	for _, c := range stringPattern.ReplaceAllString(text, "") {
		switch c {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return true
		}
	}
	return false
}

// parseJSONObject reads the members that are whole, even if the text is not valid JSON.
func parseJSONObject(object gjson.Result, nesting int) replyObject {
	o := replyObject{
		fields:  map[string]string{},
		flags:   map[string]bool{},
		objects: map[string]*replyObject{},
	}
	for key, value := range object.ForEach {
		name := normalize(key.Str)
		switch {
		case value.Type == gjson.String:
			o.fields[name] = strings.TrimSpace(value.Str)
		case value.Type == gjson.Number && !strings.HasSuffix(object.Raw, value.Raw):
			o.fields[name] = value.Raw // a number at the very end may have been cut
		case value.IsBool():
			o.flags[name] = value.Bool()
		case value.IsObject() && nesting > 0:
			inner := parseJSONObject(value, nesting-1)
			o.objects[name] = &inner
		}
	}
	return o
}

func parseForm(text string, cut bool) replyObject {
	if cut {
		text = text[:strings.LastIndexByte(text, '&')+1]
	}
	values, _ := url.ParseQuery(text) // it returns the pairs that it can read
	o := replyObject{fields: map[string]string{}}
	for name := range values {
		o.fields[normalize(name)] = strings.TrimSpace(values.Get(name))
	}
	return o
}

// holderOf returns o if it has the field, or else the one object within it that
// does. Of several it returns none: they are the tokens of different parties.
func (o *replyObject) holderOf(name string) *replyObject {
	if o.fields[name] != "" {
		return o
	}
	var found *replyObject
	for _, inner := range o.objects {
		holder := inner.holderOf(name)
		if holder != nil && found != nil {
			return nil
		}
		found = cmp.Or(holder, found)
	}
	return found
}

// loneRefreshToken returns the one refresh token within o that has no access token
// beside it. One that has is another party's.
func (o *replyObject) loneRefreshToken() string {
	found := slices.Compact(o.loneRefreshTokens())
	if len(found) != 1 {
		return ""
	}
	return found[0]
}

func (o *replyObject) loneRefreshTokens() []string {
	var found []string
	if o.fields["refreshtoken"] != "" && o.fields["accesstoken"] == "" {
		found = append(found, o.fields["refreshtoken"])
	}
	for _, inner := range o.objects {
		found = append(found, inner.loneRefreshTokens()...)
	}
	return found
}

func (o *replyObject) expiry() string {
	return cmp.Or(o.fields["expiresin"], o.fields["expiresat"], o.fields["expireson"], o.fields["expires"])
}

// readError reads an error as RFC 6749 writes it, or in the other usual fields.
func (o *replyObject) readError() (hasError bool, code, description string) {
	inner := o.objects["error"]
	if inner != nil {
		return true, cmp.Or(inner.fields["code"], inner.fields["type"]), inner.fields["message"]
	}
	ok, hasOKField := o.flags["ok"]
	hasError = o.fields["error"] != "" || (hasOKField && !ok)
	code = cmp.Or(o.fields["error"], o.fields["code"], o.fields["status"])
	return hasError, code, cmp.Or(o.fields["errordescription"], o.fields["message"])
}
