// Command style checks the habits of docs/contributing.md that no common linter
// does, in the Go files under the folders that it is given.
package main

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	failed := false
	for _, root := range os.Args[1:] {
		problems, err := checkTree(root)
		if err != nil {
			problems = append(problems, err.Error())
		}
		for _, problem := range problems {
			fmt.Fprintln(os.Stderr, problem)
			failed = true
		}
	}
	if failed {
		os.Exit(1)
	}
}

func checkTree(root string) ([]string, error) {
	c := newChecker()
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		hidden := path != root && strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && hidden {
			return fs.SkipDir
		}
		if filepath.Ext(path) != ".go" {
			return nil
		}
		file, err := parser.ParseFile(c.files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		c.checkFile(path, file)
		return nil
	})
	return c.problems, err
}

func newChecker() *checker {
	return &checker{files: token.NewFileSet(), methods: map[string]int{}}
}
