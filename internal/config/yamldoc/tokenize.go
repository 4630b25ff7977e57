package yamldoc

import (
	"regexp"
	"strings"

	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"
)

// colonStandIn is one of Unicode's noncharacters, which are meant for such use.
const colonStandIn = "\uFDD0"

var wordWithColons = regexp.MustCompile(`\w(?::+[\w*]+)+`)

// Tokenize splits YAML into the tokens that goccy/go-yaml's parser takes.
//
// Between braces, that library's lexer takes a colon inside a word for the end of a
// key, and so misreads {scopes: [read:user]} and {Ref: AWS::Region}. Such colons are
// therefore hidden from it. A file that relies on its reading, as {concurrency:3}
// does, is left to it.
func Tokenize(text string) token.Tokens {
	if strings.Contains(text, colonStandIn) {
		return lexer.Tokenize(text)
	}
	hidden := wordWithColons.ReplaceAllStringFunc(text, func(word string) string {
		return strings.ReplaceAll(word, ":", colonStandIn)
	})
	tokens := lexer.Tokenize(hidden)
	if hidesAKey(tokens) {
		return lexer.Tokenize(text)
	}
	for _, t := range tokens {
		t.Value = strings.ReplaceAll(t.Value, colonStandIn, ":")
		t.Origin = strings.ReplaceAll(t.Origin, colonStandIn, ":")
	}
	return tokens
}

// hidesAKey reports whether an entry between braces is one word with a hidden colon,
// and has no other colon to end its key.
func hidesAKey(tokens token.Tokens) bool {
	var open []token.Type
	startsEntry := false
	for _, t := range tokens {
		switch t.Type {
		case token.CommentType:
			continue
		case token.MappingStartType, token.SequenceStartType:
			open = append(open, t.Type)
		case token.MappingEndType, token.SequenceEndType:
			open = open[:max(0, len(open)-1)]
		case token.StringType:
			hasValue := t.NextType() == token.MappingValueType
			if startsEntry && !hasValue && strings.Contains(t.Value, colonStandIn) {
				return true
			}
		}
		inBraces := len(open) > 0 && open[len(open)-1] == token.MappingStartType
		startsEntry = inBraces && (t.Type == token.MappingStartType || t.Type == token.CollectEntryType)
	}
	return false
}
