package yamldoc

import (
	"errors"
	"math"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/sluice/sluice/internal/text/textfile"
)

const (
	// MaxSize is in bytes, and far above any file that a person maintains.
	MaxSize = 4 << 20
	// maxDepth bounds nesting, on which the parser spends quadratic memory.
	maxDepth = 200
	// maxExpansion bounds the values that aliases add, since a few lines of
	// aliases of aliases can stand for billions.
	maxExpansion = 500_000
	// maxExpandedText bounds the bytes that aliases add, since one value may be long.
	maxExpandedText = 2 * MaxSize
	// maxName is YAML's own limit on a name, in characters.
	maxName = 1024
	// maxPaths bounds the bytes of all values' paths together. The parser keeps a
	// path for each value, so a long name above a long list is copied for every item.
	maxPaths = 32 * MaxSize
)

// Parse reads a file in any encoding that textfile knows; name is for messages.
// It fails only where the file cannot be read as YAML at all. Other mistakes,
// such as a repeated key, are kept for [Node.Err]. An empty file is an unset node.
func Parse(name string, data []byte) (Node, error) {
	return parseInPieces(name, data, pieceFields)
}

func parseInPieces(name string, data []byte, fieldsEach int) (Node, error) {
	f := &file{name: name, silenced: map[string]bool{}}
	if len(data) > MaxSize {
		return Node{}, f.errorAt(position{}, "", "is larger than %d MiB", MaxSize>>20)
	}
	text, err := textfile.Decode(data)
	if bad, ok := errors.AsType[*textfile.Error](err); ok {
		return Node{}, f.errorAt(position{line: bad.Line, column: 1}, "", "%s", bad.Message)
	}
	if err != nil {
		return Node{}, f.errorAt(position{}, "", "%v", err)
	}

	body, continued, err := f.parse(string(text), fieldsEach)
	if err != nil {
		return Node{}, err
	}

	b := builder{file: f, anchors: map[string]*value{}, continued: continued}
	top := position{line: 1, column: 1}
	root := Node{file: f, at: top, keyAt: top, value: b.build(body, "")}
	if b.failure != nil {
		return Node{}, b.failure
	}
	if len(continued) > 0 {
		// Fields that found no mapping to join must not be dropped in silence.
		return Node{}, f.errorAt(position{}, "", "is not valid YAML: check the indentation")
	}
	return root, nil
}

// parse returns the one document that the text holds, or nil.
func (f *file) parse(text string, fieldsEach int) (body ast.Node, continued continuations, err error) {
	defer func() {
		// The parser has panicked on odd input before, and a bad file is no reason to crash.
		if recover() != nil {
			err = f.errorAt(position{}, "", "is not valid YAML")
		}
	}()
	tokens := lexer.Tokenize(text)
	if err := f.checkDepth(tokens); err != nil {
		return nil, nil, err
	}
	if err := f.checkPaths(tokens); err != nil {
		return nil, nil, err
	}
	main, pieces := cutMappings(tokens, fieldsEach)
	body, err = f.parseTokens(main, text)
	if err != nil {
		return nil, nil, err
	}
	continued, err = f.parsePieces(pieces, text)
	return body, continued, err
}

func (f *file) parseTokens(tokens token.Tokens, text string) (body ast.Node, err error) {
	tree, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, f.syntaxError(err, text)
	}
	for _, doc := range tree.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, f.errorAt(startOf(doc.Body), "", "a second document starts here: remove the --- above it")
		}
		body = doc.Body
	}
	return body, nil
}

// checkDepth counts the open brackets, and the lists that start on one line, as in
// "- - - a".
func (f *file) checkDepth(tokens token.Tokens) error {
	var brackets, dashes int
	for _, tok := range tokens {
		brackets += bracketChange(tok)
		if tok.Type == token.SequenceEntryType || tok.Type == token.MappingKeyType {
			dashes++
			if tok.Prev == nil || tok.Prev.Position.Line != tok.Position.Line {
				dashes = 0
			}
		}
		if brackets+dashes > maxDepth {
			return f.errorAt(tokenPosition(tok), "", "is nested more than %d deep", maxDepth)
		}
	}
	return nil
}

// checkPaths adds up, for each token, the lengths of the names that it stands under.
func (f *file) checkPaths(tokens token.Tokens) error {
	type name struct{ brackets, column, pathSize int }
	open := []name{{brackets: math.MinInt}}
	var brackets, total int
	for _, tok := range tokens {
		brackets += bracketChange(tok)
		isName := tok.NextType() == token.MappingValueType

		// Close the names that the token no longer stands under.
		for {
			top := open[len(open)-1]
			isSibling := isName && top.brackets == brackets && (brackets > 0 || top.column >= tok.Position.Column)
			if top.brackets <= brackets && !isSibling {
				break
			}
			open = open[:len(open)-1]
		}

		pathSize := open[len(open)-1].pathSize
		if isName {
			open = append(open, name{
				brackets: brackets,
				column:   tok.Position.Column,
				pathSize: pathSize + len(tok.Value) + len("."),
			})
		}
		total += pathSize
		if total > maxPaths {
			return f.errorAt(tokenPosition(tok), "",
				"too many values stand under long names: shorten the names above this line")
		}
	}
	return nil
}

// bracketChange is 1 if t opens a [ or a {, -1 if it closes one, and otherwise 0.
func bracketChange(t *token.Token) int {
	switch t.Type {
	case token.SequenceStartType, token.MappingStartType:
		return 1
	case token.SequenceEndType, token.MappingEndType:
		return -1
	}
	return 0
}

func tokenPosition(t *token.Token) position {
	if t == nil || t.Position == nil {
		return position{1, 1}
	}
	return position{t.Position.Line, max(1, t.Position.Column)}
}

// startOf returns where a node begins. The token of a block mapping is its first colon,
// so its first name is used instead.
func startOf(n ast.Node) position {
	m, ok := n.(*ast.MappingNode)
	if ok && !m.IsFlowStyle && len(m.Values) > 0 {
		return startOf(m.Values[0].Key)
	}
	return tokenPosition(n.GetToken())
}
