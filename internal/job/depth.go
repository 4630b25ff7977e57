package job

import (
	"slices"

	"github.com/tidwall/gjson"
)

// maxReplyDepth is the deepest that a reply may nest and still be kept as JSON.
// Records and results wrap it in objects of their own, and parsers give up at
// some depth: Go's at 10,000, Python's before 1,000.
const maxReplyDepth = 500

// maxJobDepth is the deepest that a job's body or metadata may nest. Messages,
// records and listings wrap it in a few more objects, within Go's 10,000.
const maxJobDepth = 9900

// checkDepth refuses a job that could be accepted, and then not be read back.
func (j *Job) checkDepth() *Error {
	if j.Kind == JSONBody && NestsDeeper(j.Body, maxJobDepth) {
		return errorf("body", "nests more than %d levels deep", maxJobDepth)
	}
	if NestsDeeper(j.Metadata, maxJobDepth) {
		return errorf("metadata", "nests more than %d levels deep", maxJobDepth)
	}
	return nil
}

// NestsDeeper reports whether valid JSON nests more than maxDepth deep.
func NestsDeeper(valid []byte, maxDepth int) bool {
	if len(valid) <= 2*maxDepth {
		return false // There is no room for so many brackets.
	}
	depth := 0
	inString := false
	for i := 0; i < len(valid); i++ {
		c := valid[i]
		switch {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			depth++
			if depth > maxDepth {
				return true
			}
		case c == ']' || c == '}':
			depth--
		}
	}
	return false
}

// QuoteDeepJSON returns a stored document with the reply at path as a string, if
// it nests too deep. Records of format 1 may hold such a reply as JSON, which no
// decoder takes.
func QuoteDeepJSON(document []byte, path string) []byte {
	body := gjson.GetBytes(document, path)
	if body.Index == 0 || !NestsDeeper([]byte(body.Raw), maxReplyDepth) {
		return document
	}
	before := document[:body.Index]
	after := document[body.Index+len(body.Raw):]
	return slices.Concat(before, AppendString(nil, body.Raw), after)
}
