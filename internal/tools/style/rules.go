package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
)

// maxMethods is where a type has most likely come to do more than one job.
const maxMethods = 45

type checker struct {
	files *token.FileSet
	// methods counts the methods seen so far, by folder and type.
	methods  map[string]int
	problems []string
}

func (c *checker) report(node ast.Node, problem string) {
	c.problems = append(c.problems, fmt.Sprintf("%s: %s", c.files.Position(node.Pos()), problem))
}

func (c *checker) checkFile(path string, file *ast.File) {
	isTest := strings.HasSuffix(path, "_test.go")
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.AssignStmt:
			if len(node.Rhs) > 1 && !isSwap(node) {
				c.report(node, "write one assignment a line")
			}
		case *ast.ValueSpec:
			if len(node.Values) > 1 {
				c.report(node, "write one assignment a line")
			}
		case *ast.IfStmt:
			c.checkHeader(node.Init, node.Cond, isTest)
		case *ast.SwitchStmt:
			c.checkHeader(node.Init, nil, isTest)
		case *ast.TypeSwitchStmt:
			c.checkHeader(node.Init, nil, isTest)
		case *ast.FuncType:
			if !isTest && hasBareBool(node.Results) {
				c.report(node, "name the results, so that the bool says what it means")
			}
		case *ast.FuncDecl:
			if !isTest && node.Recv != nil {
				c.countMethod(filepath.Dir(path), node)
			}
		}
	}
}

func isSwap(assign *ast.AssignStmt) bool {
	return len(assign.Rhs) == 2 &&
		types.ExprString(assign.Lhs[0]) == types.ExprString(assign.Rhs[1]) &&
		types.ExprString(assign.Lhs[1]) == types.ExprString(assign.Rhs[0])
}

// checkHeader allows only Go's two idioms before the semicolon of an if or a
// switch: "err := f(); err != nil" and "v, ok := f(); ok". A test may declare
// anything there, as in "got := f(); got != want".
func (c *checker) checkHeader(init ast.Stmt, condition ast.Expr, isTest bool) {
	if init == nil {
		return
	}
	assign, isAssignment := init.(*ast.AssignStmt)
	declares := isAssignment && assign.Tok == token.DEFINE
	allowed := declares && (isTest || isIdiom(assign, condition))
	if !allowed {
		c.report(init, "move this out of the header, to a line of its own")
	}
}

func isIdiom(declaration *ast.AssignStmt, condition ast.Expr) bool {
	if condition == nil {
		return false
	}
	last := types.ExprString(declaration.Lhs[len(declaration.Lhs)-1])
	test := types.ExprString(condition)
	if last == "err" {
		return test == "err != nil"
	}
	return len(declaration.Lhs) > 1 && strings.TrimPrefix(test, "!") == last
}

// hasBareBool reports whether one of several unnamed results is a bool.
func hasBareBool(results *ast.FieldList) bool {
	if results.NumFields() < 2 {
		return false
	}
	for _, result := range results.List {
		if result.Names == nil && types.ExprString(result.Type) == "bool" {
			return true
		}
	}
	return false
}

func (c *checker) countMethod(folder string, method *ast.FuncDecl) {
	receiver := strings.TrimPrefix(types.ExprString(method.Recv.List[0].Type), "*")
	key := folder + " " + receiver
	c.methods[key]++
	if c.methods[key] == maxMethods+1 {
		c.report(method, fmt.Sprintf("%s has more than %d methods: split it", receiver, maxMethods))
	}
}
