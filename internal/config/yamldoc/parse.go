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
	// path for each value, so the names above a long list are repeated as an alias is.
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
		return Node{}, f.errorAt(position{bad.Line, 1}, "", "%s", bad.Message)
	} else if err != nil {
		return Node{}, f.errorAt(position{}, "", "%v", err)
	}
	body, continued, err := f.parse(string(text), fieldsEach)
	if err != nil {
		return Node{}, err
	}
	b := builder{file: f, anchors: map[string]*value{}, continued: continued}
	root := Node{file: f, at: position{1, 1}, keyAt: position{1, 1}, value: b.build(body, "")}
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

func (f *file) parseTokens(tokens token.Tokens, text string) (body ast.Node, _ error) {
	tree, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, f.explain(err, text)
	}
	for _, doc := range tree.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, f.errorAt(start(doc.Body), "", "a second document starts here: remove the --- above it")
		}
		body = doc.Body
	}
	return body, nil
}

func (f *file) checkDepth(tokens token.Tokens) error {
	var brackets, dashes int
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.SequenceEntryType, token.MappingKeyType:
			dashes++
			if t.Prev == nil || t.Prev.Position.Line != t.Position.Line {
				dashes = 0
			}
		}
		if brackets+dashes > maxDepth {
			return f.errorAt(at(t), "", "is nested more than %d deep", maxDepth)
		}
	}
	return nil
}

// checkPaths adds up, for each token, the lengths of the names that it stands under.
func (f *file) checkPaths(tokens token.Tokens) error {
	type name struct{ brackets, column, pathSize int }
	open := []name{{brackets: math.MinInt}}
	var brackets, total int
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		}
		isName := t.NextType() == token.MappingValueType
		for {
			top := open[len(open)-1]
			isSibling := isName && top.brackets == brackets && (brackets > 0 || top.column >= t.Position.Column)
			if top.brackets <= brackets && !isSibling {
				break
			}
			open = open[:len(open)-1]
		}
		pathSize := open[len(open)-1].pathSize
		if isName {
			open = append(open, name{brackets, t.Position.Column, pathSize + len(t.Value) + len(".")})
		}
		total += pathSize
		if total > maxPaths {
			return f.errorAt(at(t), "", "too many values stand under long names: shorten the names above this line")
		}
	}
	return nil
}

func at(t *token.Token) position {
	if t == nil || t.Position == nil {
		return position{1, 1}
	}
	return position{t.Position.Line, max(1, t.Position.Column)}
}

// start is where a node begins. A block mapping's own token is its first colon.
func start(n ast.Node) position {
	m, ok := n.(*ast.MappingNode)
	if ok && !m.IsFlowStyle && len(m.Values) > 0 {
		return start(m.Values[0].Key)
	}
	return at(n.GetToken())
}
