package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/stack"
)

// longestFunction is the most that Lambda allows as a timeout.
const longestFunction = 15 * time.Minute

// check returns an error if the files in dir would make a stack that does not work.
func check(dir string) error {
	path := filepath.Join(dir, stack.ConfigFile)
	c, err := config.Load(path)
	if err != nil {
		return err
	}
	table := dynamogate.New(nil, "") // it is only asked what it can hold
	errs := []error{engine.CheckLimits(c, table)}
	for _, name := range slices.Sorted(maps.Keys(c.APIs)) {
		errs = append(errs, engine.CheckTimeout(c.APIs[name], longestFunction))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}

	_, rulesErr := stack.SenderRules(dir, table)
	variablesErr := checkVariables(dir)
	return errors.Join(rulesErr, variablesErr)
}

// envReference matches a reference to the environment that names no key, and is not escaped.
var envReference = regexp.MustCompile(`(?:^|[^$])\$\{env:(\w+)[#}]`)

// checkVariables finds references to variables that the functions will not have.
func checkVariables(dir string) error {
	template, err := readTemplate(dir)
	if errors.Is(err, errUnparsed) {
		return nil // it is among the warnings
	}
	if err != nil {
		return err
	}
	declared := template.Globals.Function.Environment.Variables

	configPath := filepath.Join(dir, stack.ConfigFile)
	text, err := os.ReadFile(configPath)
	if err != nil {
		return err
	}
	root, err := yamldoc.Parse(configPath, text)
	if err != nil {
		return err
	}
	eachText(root, func(n yamldoc.Node) {
		for _, match := range envReference.FindAllStringSubmatch(n.Text(), -1) {
			name := match[1]
			if _, ok := declared[name]; !ok {
				n.Errorf("the functions have no variable %s: keep the secret in SSM or Secrets Manager, "+
					"or add it under Globals in template.yaml", name)
			}
		}
	})
	return root.Err()
}

// eachText visits every text value at or below n.
func eachText(n yamldoc.Node, visit func(yamldoc.Node)) {
	var children []yamldoc.Node
	switch {
	case n.IsMap():
		children = n.Entries()
	case n.IsList():
		children = n.List()
	case n.IsText():
		visit(n)
	}
	for _, child := range children {
		eachText(child, visit)
	}
}
