package yamldoc

import (
	"errors"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/sluice/sluice/internal/textfile"
)

const (
	// MaxSize is in bytes, and far above any file that a person maintains.
	MaxSize = 4 << 20
	// maxDepth bounds nesting, on which the parser spends quadratic memory.
	maxDepth = 200
	// maxExpansion bounds the values that aliases add, since a few lines of
	// aliases of aliases can stand for billions.
	maxExpansion = 500_000
)

// Parse reads a file in any encoding that textfile knows; name is for messages.
// It fails only where the file cannot be read as YAML at all. Other mistakes,
// such as a repeated key, are kept for [Node.Err]. An empty file is an unset node.
func Parse(name string, data []byte) (Node, error) {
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
	body, err := f.parse(string(text))
	if err != nil {
		return Node{}, err
	}
	b := builder{file: f, anchors: map[string]*value{}}
	root := Node{file: f, at: position{1, 1}, keyAt: position{1, 1}, value: b.build(body, "")}
	if b.failure != nil {
		return Node{}, b.failure
	}
	return root, nil
}

// parse returns the one document that the text holds, or nil.
func (f *file) parse(text string) (body ast.Node, err error) {
	defer func() {
		// The parser has panicked on odd input before, and a bad file is no reason to crash.
		if recover() != nil {
			err = f.errorAt(position{}, "", "is not valid YAML")
		}
	}()
	tokens := lexer.Tokenize(text)
	if err := f.checkTokens(tokens); err != nil {
		return nil, err
	}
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

func (f *file) checkTokens(tokens token.Tokens) error {
	var brackets, dashes int
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.SequenceEntryType, token.MappingKeyType:
			if dashes++; t.Prev == nil || t.Prev.Position.Line != t.Position.Line {
				dashes = 0
			}
		}
		if brackets+dashes > maxDepth {
			return f.errorAt(at(t), "", "is nested more than %d deep", maxDepth)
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
	if m, ok := n.(*ast.MappingNode); ok && !m.IsFlowStyle && len(m.Values) > 0 {
		return start(m.Values[0].Key)
	}
	return at(n.GetToken())
}
