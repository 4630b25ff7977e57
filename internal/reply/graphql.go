package reply

import (
	"bytes"
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// GraphQL answers 200 whatever became of the operation, and leaves the names of
// its errors to convention.
var (
	throttleCode    = regexp.MustCompile(`(?i)^(?:throttled|rate_?limit(?:ed|_exceeded)?|too_many_requests)$`)
	credentialsCode = regexp.MustCompile(`(?i)^unauthenticated$`)
	serverErrorCode = regexp.MustCompile(`(?i)internal|time_?out|unavailable`)
)

// A graphQLResult is a body in the shape that GraphQL prescribes.
type graphQLResult struct {
	data, errors gjson.Result
	request      Request
	operation    operation
}

// parseGraphQL reports false for a body that holds no errors, or is not GraphQL's.
func parseGraphQL(resp *Response) (result graphQLResult, ok bool) {
	body := trimJSON(resp.Body)
	if len(body) == 0 || body[0] != '{' || !bytes.Contains(body, []byte(`rrors"`)) {
		return result, false
	}
	result.request = resp.Request
	result.operation = operationOf(resp.Request.document())

	foreign := false // the body has a member that GraphQL does not allow
	for name, value := range gjson.ParseBytes(body).ForEach {
		switch {
		case name.Str == "data":
			result.data = value
		case name.Str == "errors":
			result.errors = value
		case name.Str != "extensions":
			foreign = true
		}
	}

	if result.operation == otherRequest && (foreign || resp.Status != http.StatusOK) {
		return result, false
	}
	if !result.data.Exists() {
		return result, resp.Request.Writes() // what a GET brings may just be a list of errors
	}
	return result, result.data.Type == gjson.Null || result.data.IsObject()
}

// graphQLMeaning reads a 2xx. A query that brings some of its data has
// succeeded; a mutation has only if all of it has.
func graphQLMeaning(resp *Response) (m meaning, reason string) {
	result, ok := parseGraphQL(resp)
	if !ok {
		return done, ""
	}
	hasErrors := result.hasErrors()
	mutation := result.operation == graphQLMutation
	var someData, someMissing, someDeclined bool
	for _, field := range result.fields() {
		declined := resp.Request.Writes() && hasUserErrors(field)
		empty := field.Type == gjson.Null || (mutation && field.IsObject() && !hasPayload(field))
		switch {
		case declined:
			someDeclined = true
			someData = someData || hasPayload(field)
		case empty && hasErrors:
			someMissing = true
		default:
			someData = true
		}
	}

	switch {
	case someData && (someDeclined || (someMissing && mutation)):
		return partlyDone, "a part of the GraphQL mutation may have been made"
	case someData && someMissing:
		return done, "some GraphQL data is missing, which only a mutation fails for"
	case someData || (!someDeclined && !hasErrors):
		return done, ""
	case !hasErrors:
		return refused, "the GraphQL mutation has user errors"
	}
	return result.meaningOfErrors()
}

// meaningOfErrors reads a result that has errors and no data.
func (r graphQLResult) meaningOfErrors() (m meaning, reason string) {
	mayWrite := r.operation != graphQLQuery
	switch {
	case mayWrite && holdsAnything(r.errors.Get("#.path.1")):
		// An error below a top-level field comes from reading the mutation's result.
		return partlyDone, "the GraphQL mutation ran, and its result has errors"
	case r.data.Type == gjson.Null && r.failedAfterFirstField():
		return partlyDone, "a part of the GraphQL mutation may have been made"
	case r.anyCode(throttleCode.MatchString):
		return throttled, "GraphQL reports a rate limit"
	case r.anyCode(credentialsCode.MatchString):
		return badCredentials, "GraphQL refuses the credentials"
	case r.anyCode(serverErrorCode.MatchString):
		return lost, "GraphQL reports an internal error"
	case mayWrite && r.data.Exists() && r.anyCode(func(code string) bool { return code == "" }):
		return unclear, "the GraphQL operation failed while it ran"
	}
	return refused, "the reply has GraphQL errors and no data"
}

// hasErrors wants a list of errors, unless the request is known to be GraphQL.
// Other APIs also keep counts and flags under that name.
func (r graphQLResult) hasErrors() bool {
	if r.operation != otherRequest {
		return holdsAnything(r.errors)
	}
	return r.errors.IsArray() && holdsAnything(r.errors.Get("0"))
}

// failedAfterFirstField reports whether a mutation got past its first field. The fields
// run in order, and a later one that fails can make all the data null.
func (r graphQLResult) failedAfterFirstField() bool {
	failed := r.errors.Get("0.path.0")
	if r.operation != graphQLMutation || !failed.Exists() {
		return false
	}
	name := gjson.GetBytes(r.request.Body, "operationName").Str
	return failed.Str != firstField(r.request.document(), name)
}

// fields returns the results of the operation's top-level fields.
func (r graphQLResult) fields() []gjson.Result {
	if !r.data.IsObject() {
		return nil
	}
	var fields []gjson.Result
	for name, value := range r.data.ForEach {
		if name.Str != "__typename" {
			fields = append(fields, value)
		}
	}
	return fields
}

// anyCode reports whether some error's code, which may be empty, passes the test.
func (r graphQLResult) anyCode(test func(code string) bool) bool {
	for _, e := range r.errors.Array() {
		if test(cmp.Or(e.Get("extensions.code").String(), e.Get("type").String())) {
			return true
		}
	}
	return false
}

// isUserErrors reports whether a field is the list in which, by convention, a mutation's
// payload says why it was declined.
func isUserErrors(name string) bool {
	return name == "userErrors" || strings.HasSuffix(name, "UserErrors")
}

func hasUserErrors(payload gjson.Result) bool {
	for name, value := range payload.ForEach {
		if isUserErrors(name.Str) && holdsAnything(value) {
			return true
		}
	}
	return false
}

// hasPayload reports whether a mutation's result holds anything that it may have made.
func hasPayload(payload gjson.Result) bool {
	for name, value := range payload.ForEach {
		bookkeeping := isUserErrors(name.Str) || name.Str == "__typename" || name.Str == "clientMutationId"
		if !bookkeeping && holdsAnything(value) {
			return true
		}
	}
	return false
}

// holdsAnything is false for null, false, 0, and what is empty.
func holdsAnything(value gjson.Result) bool {
	if value.Type == gjson.JSON {
		return strings.Trim(value.Raw, "[]{} \t\r\n") != ""
	}
	return value.Str != "" || value.Bool()
}
