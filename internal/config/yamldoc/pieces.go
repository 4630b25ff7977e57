package yamldoc

import (
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// pieceFields is the most fields of one indented mapping that the parser is given
// at a time. For each field it copies all that follow, which for 50,000 named keys
// is over a billion copies. So a longer mapping is parsed in pieces, and joined.
const pieceFields = 100

// A piece is a run of a mapping's fields.
type piece struct {
	// first is the name of the mapping's first field, which is in no such piece.
	first  *token.Token
	tokens token.Tokens
}

// cutMappings moves the later fields of long mappings out of tokens, into pieces
// that can each be parsed as a document.
func cutMappings(tokens token.Tokens, fieldsEach int) (rest token.Tokens, pieces []*piece) {
	type openMapping struct {
		first          *token.Token
		column, fields int
		// into takes the mapping's tokens from here on.
		into *token.Tokens
	}
	open := []*openMapping{{column: -1, into: &rest}}
	var brackets, line int
	for _, t := range tokens {
		if brackets == 0 && t.Position.Line > line && showsIndentation(t) {
			column := t.Position.Column
			if t.Type == token.DocumentHeaderType || t.Type == token.DocumentEndType {
				column = 0
			}
			for open[len(open)-1].column > column {
				open = open[:len(open)-1]
			}
			m := open[len(open)-1]
			switch {
			case !startsName(t):
			case m.column < column:
				open = append(open, &openMapping{first: t, column: column, fields: 1, into: m.into})
			case m.fields == fieldsEach:
				next := &piece{first: m.first}
				pieces = append(pieces, next)
				m.into = &next.tokens
				m.fields = 1
			default:
				m.fields++
			}
		}
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		}
		if showsIndentation(t) {
			line = t.Position.Line
		}
		into := open[len(open)-1].into
		*into = append(*into, t)
	}
	for _, p := range pieces {
		p.tokens = closeAnchor(p.tokens)
	}
	return closeAnchor(rest), pieces
}

// closeAnchor spells out the null of an empty anchored value that a cut has left
// at the end of tokens, where the parser would want more.
func closeAnchor(tokens token.Tokens) token.Tokens {
	end := len(tokens)
	for end > 0 && tokens[end-1].Type == token.CommentType {
		end--
	}
	if end < 2 || tokens[end-2].Type != token.AnchorType || tokens[end-1].Next == nil {
		return tokens
	}
	return append(tokens[:end], token.New("null", "null", tokens[end-1].Position))
}

// showsIndentation leaves out comments and the text after | or >, whose positions
// say nothing of where a mapping ends.
func showsIndentation(t *token.Token) bool {
	if t.Type == token.CommentType {
		return false
	}
	before := t.Prev
	for before != nil && before.Type == token.CommentType {
		before = before.Prev
	}
	return before == nil || before.Type != token.LiteralType && before.Type != token.FoldedType
}

// startsName reports whether t starts a single value with a colon after it on its
// line. The value may be an alias, or have an anchor and a tag.
func startsName(t *token.Token) bool {
	line := t.Position.Line
	for t != nil && (t.Type == token.AnchorType || t.Type == token.TagType || t.Type == token.AliasType) {
		if t.Type == token.AnchorType && t.Next != nil {
			t = t.Next // the anchor's own name
		}
		t = t.Next
	}
	if t == nil {
		return false
	}
	isValue := t.Indicator == token.NotIndicator || t.Indicator == token.QuotedScalarIndicator
	return isValue && t.NextType() == token.MappingValueType && t.Next.Position.Line == line
}

// continuations has the fields that were cut from each mapping, by the name of a
// field that was left in it.
type continuations map[*token.Token][]*ast.MappingValueNode

func (f *file) parsePieces(pieces []*piece, text string) (continuations, error) {
	continued := continuations{}
	for _, p := range pieces {
		body, err := f.parseTokens(p.tokens, text)
		if err != nil {
			return nil, err
		}
		fields, ok := body.(*ast.MappingNode)
		if !ok {
			return nil, f.errorAt(at(p.tokens[0]), "", "expected name: value here; check the colon and the indentation")
		}
		continued[p.first] = append(continued[p.first], fields.Values...)
	}
	return continued, nil
}

// complete returns a mapping's fields, with those that were cut from it.
func (c continuations) complete(fields []*ast.MappingValueNode) []*ast.MappingValueNode {
	for _, field := range fields {
		name := field.Key.GetToken()
		if rest, ok := c[name]; ok {
			delete(c, name)
			return append(fields, rest...)
		}
	}
	return fields
}
