package reply

import (
	"encoding/json"
	"regexp"

	"github.com/tidwall/gjson"
)

// The parts with which a GraphQL document starts. They allow a mistyped name or
// list of variables, since that is the document that gets errors.
const (
	gap           = `(?:[\s\x{FEFF}]|#[^\r\n]*[\r\n])`
	blockString   = `"""(?s:\\"""|.)*?"""`
	quoted        = `(?:` + blockString + `|"(?:[^"\\]|\\.)*")`
	operationHead = `(?i:query|mutation|subscription)(?:` + gap + `+[\w-]+){0,2}`
	fragmentHead  = `fragment` + gap + `+\w+(?:` + gap + `+on` + gap + `+\w+)?`
	afterHead     = `(?:\{|@[^{]*\{|\((?:,|` + gap + `|` + quoted + `)*\$[A-Za-z_]|\([^{]*\)` + gap + `*[{@])`
	bareFields    = `\{[\s,]*(?:#|\.{3}|[A-Za-z_]\w*\s*(?:[(){}:@,#]|\.{3}|\s\w))`
	// definitionStart is where an operation can begin: first, or after the end of another.
	definitionStart = `(?:^|\})[\s,]*`
)

var (
	operationStart = regexp.MustCompile(`^` + gap + `*(?:` + quoted + gap + `*)?` +
		`(?:(?:` + operationHead + `|` + fragmentHead + `)` + gap + `*` + afterHead + `|` + bareFields + `)`)
	// logSelector finds a log or metric query that starts like GraphQL: query{job="x"}.
	logSelector = regexp.MustCompile(`^[\w\s]*\{\s*[\w.]+\s*[=!]`)

	stringOrComment = regexp.MustCompile(quoted + `|#[^\r\n]*|\x{FEFF}`)

	// anyMutation finds even a mistyped or unfinished mutation, since taking a write for a
	// query could repeat it.
	anyMutation = regexp.MustCompile(definitionStart + `(?i:mutation)\b\s*[\w({@]`)
	// mutationHead matches only a well-formed one. It captures the mutation's name and,
	// past its variables, its first field.
	mutationHead = regexp.MustCompile(definitionStart + `mutation\b\s*(\w*)(?:\((?:[^()]|\([^()]*\))*\)|[^{(])*\{[\s,]*(\w*)`)
)

// An operation is the kind of a GraphQL request.
type operation uint8

const (
	otherRequest operation = iota // or one whose body is not known
	graphQLQuery
	graphQLMutation
)

// document returns the request's GraphQL, if it has any.
func (r Request) document() string {
	if json.Valid(r.Body) {
		return gjson.GetBytes(r.Body, "query").Str
	}
	return string(r.Body) // as application/graphql has it
}

func operationOf(document string) operation {
	switch {
	case !operationStart.MatchString(document) || logSelector.MatchString(document):
		return otherRequest
	case anyMutation.MatchString(withoutText(document)):
		return graphQLMutation
	}
	return graphQLQuery
}

// firstField names the part that runs first in the mutation of that name, or in
// the only one. It is empty if that cannot be told.
func firstField(document, name string) string {
	for _, m := range mutationHead.FindAllStringSubmatch(withoutText(document), -1) {
		if name == "" || m[1] == "" || m[1] == name {
			return m[2]
		}
	}
	return ""
}

// withoutText blanks strings and comments, in which a keyword means nothing.
func withoutText(document string) string {
	return stringOrComment.ReplaceAllString(document, " ")
}
