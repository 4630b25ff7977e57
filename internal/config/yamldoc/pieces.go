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
	// first is the name of the mapping's first field. It stays in the mapping, and so
	// identifies the one that the piece belongs to.
	first  *token.Token
	tokens token.Tokens
}

// cutMappings moves the later fields of long mappings out of tokens, into pieces
// that can each be parsed as a document.
func cutMappings(tokens token.Tokens, fieldsEach int) (rest token.Tokens, pieces []*piece) {
	type openMapping struct {
		first          *token.Token
		column, fields int
		// into is where the mapping's further tokens go.
		into *token.Tokens
	}
	open := []*openMapping{{column: -1, into: &rest}}
	var brackets, line int
	for _, tok := range tokens {
		if brackets == 0 && tok.Position.Line > line && showsIndentation(tok) {
			column := tok.Position.Column
			if tok.Type == token.DocumentHeaderType || tok.Type == token.DocumentEndType {
				column = 0
			}
			for open[len(open)-1].column > column {
				open = open[:len(open)-1]
			}
			current := open[len(open)-1]
			switch {
			case !startsName(tok):
			case current.column < column:
				open = append(open, &openMapping{first: tok, column: column, fields: 1, into: current.into})
			case current.fields == fieldsEach:
				next := &piece{first: current.first}
				pieces = append(pieces, next)
				current.into = &next.tokens
				current.fields = 1
			default:
				current.fields++
			}
		}

		brackets += bracketChange(tok)
		if showsIndentation(tok) {
			line = tok.Position.Line
		}
		into := open[len(open)-1].into
		*into = append(*into, tok)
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

// showsIndentation reports whether t's position says where a mapping ends. That of a
// comment, or of the text after | or >, does not.
func showsIndentation(t *token.Token) bool {
	if t.Type == token.CommentType {
		return false
	}
	before := t.Prev
	for before != nil && before.Type == token.CommentType {
		before = before.Prev
	}
	isBlockText := before != nil && (before.Type == token.LiteralType || before.Type == token.FoldedType)
	return !isBlockText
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
			return nil, f.errorAt(tokenPosition(p.tokens[0]), "",
				"expected name: value here; check the colon and the indentation")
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
