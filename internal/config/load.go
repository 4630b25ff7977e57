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
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(`%s: %w; "sluice init" writes one`, path, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, yamldoc.MaxSize+1))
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
	c := &Config{
		APIs:      map[string]*API{},
		Targets:   map[string]Target{},
		Retention: cmp.Or(positiveSpan(root.Get("retention")), defaultRetention),
	}
	for _, n := range root.Get("targets").Entries() {
		c.Targets[readName(n)] = readTarget(n)
	}
	apis := root.Get("apis")
	for _, n := range apis.Entries() {
		c.APIs[readName(n)] = c.readAPI(n)
	}
	if len(c.APIs) == 0 {
		apis.Errorf(`needs at least one API, with a url and a limit; "sluice init" writes an example`)
	}
	for _, n := range root.Get("routes").OneOrMore() {
		c.Routes = append(c.Routes, c.readRoute(n))
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	return c, nil
}

// A name goes into store keys, metrics and command lines, so it is short and plain.
var namePattern = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]{0,63}$`)

const nameAdvice = `a name is up to 64 letters, digits, "_", "-" and "."`

func readName(n yamldoc.Node) string {
	if !namePattern.MatchString(n.Key()) {
		n.KeyErrorf(nameAdvice)
	}
	return n.Key()
}

// unknown words the refusal of a name that is not among known.
func unknown[V any](what, name string, known map[string]V) string {
	if len(known) == 0 {
		return fmt.Sprintf("unknown %s %q: the configuration has none", what, name)
	}
	return fmt.Sprintf("unknown %s %q; %s", what, name, spell.Hint(name, slices.Sorted(maps.Keys(known))))
}

func readTarget(n yamldoc.Node) Target {
	before := n.Mistakes()
	n.Fields("sqs", "eventbridge", "webhook", "secret")
	t := Target{
		SQS:         secretURL(n.Get("sqs")),
		EventBridge: secretText(n.Get("eventbridge")),
		Webhook:     secretURL(n.Get("webhook")),
		Secret:      secretText(n.Get("secret")),
	}
	if n.Mistakes() > before {
		return t
	}
	kind := oneOf(n, "sqs", "eventbridge", "webhook")
	switch {
	case kind == "webhook" && t.Secret == "":
		n.Get("secret").Errorf("is required: it signs what the webhook is sent")
	case kind != "webhook" && t.Secret != "":
		n.Get("secret").Errorf("only a webhook has a secret")
	case perKey(t.SQS, t.EventBridge, t.Webhook, t.Secret):
		n.Errorf("a target is the same for every job, so it cannot use {key}")
	}
	return t
}

func (c *Config) readNotify(n yamldoc.Node) []string {
	var names []string
	for _, item := range n.OneOrMore() {
		name := item.Text()
		if _, ok := c.Targets[name]; !ok {
			item.Errorf("%s", unknown("target", name, c.Targets))
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
