// Package cfnyaml parses a CloudFormation template that is written in YAML.
package cfnyaml

import (
	"errors"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"

	"github.com/sluice/sluice/internal/text/textfile"
)

// colonStandIn is one of Unicode's noncharacters, which are meant for such use.
const colonStandIn = "\uFDD0"

var wordWithColons = regexp.MustCompile(`[\w*](?::+[\w*]+)+`)

// Parse returns the template's top-level fields, with their tags.
//
// Between braces, the YAML library takes a colon inside a word for the end of a key,
// and so misreads {Ref: AWS::Region} and {Action: [kms:Decrypt]}. Such colons are
// therefore hidden from its lexer, and put back in the tokens.
func Parse(data []byte) (*ast.MappingNode, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	hidden := wordWithColons.ReplaceAllStringFunc(string(text), func(word string) string {
		return strings.ReplaceAll(word, ":", colonStandIn)
	})
	tokens := lexer.Tokenize(hidden)
	for _, token := range tokens {
		token.Value = strings.ReplaceAll(token.Value, colonStandIn, ":")
		token.Origin = strings.ReplaceAll(token.Origin, colonStandIn, ":")
	}

	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, err
	}
	for _, document := range file.Docs {
		if fields, ok := document.Body.(*ast.MappingNode); ok {
			return fields, nil
		}
	}
	return nil, errors.New("it has no fields")
}
