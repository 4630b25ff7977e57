package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/text/spell"
)

const defaultRetention = 7 * 24 * time.Hour

// Load reads and checks a configuration file. If there is none, the error wraps [fs.ErrNotExist].
func Load(path string) (*Config, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(`%s: %w; "sluice init" writes one`, path, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, yamldoc.MaxSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse checks a configuration; name is for messages. The error lists the
// mistakes, one to a line. No secret is resolved, and the environment is not read.
func Parse(name string, data []byte) (*Config, error) {
	root, err := yamldoc.Parse(name, data)
	if err != nil {
		return nil, err
	}
	// Fields named x-… are a place to keep anchors.
	root.Without("x-").Fields("apis", "targets", "routes", "retention")

	cfg := &Config{
		APIs:      map[string]*API{},
		Targets:   map[string]Target{},
		Retention: cmp.Or(positiveDuration(root.Get("retention")), defaultRetention),
	}

	// APIs name targets, and routes name both, so they are read in this order.
	for _, node := range root.Get("targets").Entries() {
		cfg.Targets[readName(node)] = readTarget(node)
	}
	apis := root.Get("apis")
	for _, node := range apis.Entries() {
		cfg.APIs[readName(node)] = cfg.readAPI(node)
	}
	if len(cfg.APIs) == 0 {
		apis.Errorf(`needs at least one API, with a url and a limit; "sluice init" writes an example`)
	}
	for _, node := range root.Get("routes").OneOrMore() {
		cfg.Routes = append(cfg.Routes, cfg.readRoute(node))
	}

	if err := root.Err(); err != nil {
		return nil, err
	}
	return cfg, nil
}

// A name goes into store keys, metrics and command lines, so it is short and plain.
var namePattern = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]{0,63}$`)

const nameAdvice = `a name is up to 64 letters, digits, "_", "-" and "."`

func readName(node yamldoc.Node) string {
	if !namePattern.MatchString(node.Key()) {
		node.KeyErrorf(nameAdvice)
	}
	return node.Key()
}

// unknownName returns the message for a name that is not among known, with a
// suggestion.
func unknownName[V any](what, name string, known map[string]V) string {
	if len(known) == 0 {
		return fmt.Sprintf("unknown %s %q: the configuration has none", what, name)
	}
	return fmt.Sprintf("unknown %s %q; %s", what, name, spell.Hint(name, slices.Sorted(maps.Keys(known))))
}
