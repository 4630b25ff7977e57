package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/text/textfile"
)

// A stackTemplate is the parts of template.yaml that the checks need.
type stackTemplate struct {
	Parameters map[string]struct {
		Default any `yaml:"Default"`
	} `yaml:"Parameters"`
	Globals struct {
		Function struct {
			Environment struct {
				Variables map[string]any `yaml:"Variables"`
			} `yaml:"Environment"`
		} `yaml:"Function"`
	} `yaml:"Globals"`
}

func readTemplate(dir string) (*stackTemplate, error) {
	path := filepath.Join(dir, "template.yaml")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	t, err := parseTemplate(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func parseTemplate(data []byte) (*stackTemplate, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	file, err := parser.Parse(yamldoc.Tokenize(string(text)), 0)
	if err != nil {
		return nil, err
	}
	for _, doc := range file.Docs {
		if fields, ok := doc.Body.(*ast.MappingNode); ok {
			t := new(stackTemplate)
			return t, yaml.NodeToValue(fields, t)
		}
	}
	return nil, errors.New("it has no fields")
}
