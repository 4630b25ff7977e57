package job

import (
	"slices"

	"github.com/tidwall/gjson"
)

// maxReplyDepth is the deepest that a reply may nest and still be kept as JSON.
// Records and results put levels of their own around it, and parsers give up at
// some depth: Go's at 10,000, Python's before 1,000.
const maxReplyDepth = 500

// maxJobDepth is the deepest that a job's body or metadata may nest. Messages,
// records and listings put a few levels around it, within Go's 10,000.
const maxJobDepth = 9900

// checkDepth refuses a job that could be accepted, and then not be read back.
func (j *Job) checkDepth() *Error {
	if j.Kind == JSONBody && NestsDeeper(j.Body, maxJobDepth) {
		return fault("body", "nests more than %d levels deep", maxJobDepth)
	}
	if NestsDeeper(j.Metadata, maxJobDepth) {
		return fault("metadata", "nests more than %d levels deep", maxJobDepth)
	}
	return nil
}

// NestsDeeper reports whether valid JSON has more than so many levels.
func NestsDeeper(valid []byte, levels int) bool {
	if len(valid) <= 2*levels {
		return false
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
			if depth > levels {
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
	return slices.Concat(document[:body.Index], AppendString(nil, body.Raw), document[body.Index+len(body.Raw):])
}
