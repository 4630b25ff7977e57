package yamldoc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/terminal"
)

// maxErrors is a screenful. More are usually one mistake made many times.
const maxErrors = 20

// An Error is one mistake in a file.
type Error struct {
	File string
	// Line and Column count from 1. They are zero for the file as a whole.
	Line, Column int
	// Path is such as "apis.books.limits[0]", and empty for a mistake of syntax.
	Path    string
	Message string
}

// Error returns one line, even if it quotes text that holds line breaks or control
// codes.
func (e *Error) Error() string {
	where := e.File
	if e.Line > 0 {
		where += fmt.Sprintf(":%d:%d", e.Line, e.Column)
	}
	if e.Path != "" {
		where += ": " + e.Path
	}
	return terminal.Line(where + ": " + e.Message)
}

// A file collects the mistakes of one document.
type file struct {
	name   string
	errors []*Error
	// silenced holds the paths that need no further message.
	silenced map[string]bool
}

func (f *file) silence(path string) { f.silenced[path] = true }

func (f *file) errorAt(at position, path, format string, args ...any) *Error {
	return &Error{
		File:    f.name,
		Line:    at.line,
		Column:  at.column,
		Path:    path,
		Message: fmt.Sprintf(format, args...),
	}
}

// Errorf records a mistake at n. Only the first at each path is kept, since
// later ones follow from it.
func (n Node) Errorf(format string, args ...any) {
	if !n.file.silenced[n.path] {
		n.file.silence(n.path)
		n.file.errors = append(n.file.errors, n.file.errorAt(n.at, n.path, format, args...))
	}
}

// KeyErrorf is Errorf for a mistake in a field's name.
func (n Node) KeyErrorf(format string, args ...any) {
	n.at = n.keyAt
	n.Errorf(format, args...)
}

// Mistakes counts the document's mistakes so far. By comparing two counts, a
// loader can skip a check that makes no sense once a part has been refused.
func (n Node) Mistakes() int { return len(n.file.errors) }

// Err returns the whole document's mistakes in the order of the file, one to a
// line and each an [*Error]; nil if there are none.
func (n Node) Err() error {
	sorted := slices.SortedStableFunc(slices.Values(n.file.errors), func(a, b *Error) int {
		return cmp.Or(a.Line-b.Line, a.Column-b.Column)
	})
	// An alias shows the same mistake under several paths.
	sorted = slices.CompactFunc(sorted, func(a, b *Error) bool {
		samePlace := a.Line == b.Line && a.Column == b.Column
		return samePlace && a.Message == b.Message && lastField(a.Path) == lastField(b.Path)
	})

	var errs []error
	for _, e := range sorted[:min(len(sorted), maxErrors)] {
		errs = append(errs, e)
	}
	more := len(sorted) - maxErrors
	if more > 0 {
		errs = append(errs, n.file.errorAt(position{}, "", "and %d more", more))
	}
	return errors.Join(errs...)
}

func lastField(path string) string {
	return path[strings.LastIndexByte(path, '.')+1:]
}
