// Package rules limits inbound requests by files in the format of
// envoyproxy/ratelimit, with some additions.
//
// [Load] reads the files into a [RuleSet], and a [Service] decides requests by it. Start
// with ruleset.go, which matches a request's descriptors to rules.
package rules

import (
	"slices"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/inbound"
	"github.com/sluice/sluice/internal/text/glob"
)

// An Entry is one key and value of a [Descriptor].
type Entry struct{ Key, Value string }

// A Descriptor says what a request is, with its most general entry first.
type Descriptor []Entry

// A RuleSet is the validated rules of one or more domains.
type RuleSet struct {
	domains map[string]*nodeList
	keys    map[string]keyTree // by domain
	rules   []*rule
	// path is where the files were found, and files what was in them.
	path  string
	files []file
}

// Size counts the domains and the rules.
func (s *RuleSet) Size() (domains, rules int) { return len(s.domains), len(s.rules) }

// A nodeList is one list of descriptors in a file. Each may have another below it.
type nodeList struct {
	// exact holds every node. One that has no value is under an empty value.
	exact     map[Entry]*node
	wildcards []*node
}

// A node is one descriptor in a file.
type node struct {
	Entry
	// shared makes all values that match a wildcard count as one.
	shared     bool
	ipv6Prefix int
	rule       *rule // nil if the node only leads to others, or exempts its value
	below      *nodeList
}

type rule struct {
	*inbound.Rule
	// label is what other rules name in replaces.
	label    string
	replaces []string
	penalty  *inbound.Penalty
	webhook  *inbound.Webhook
	// source is where the rule is written, for errors that are found later.
	source yamldoc.Node
}

// find prefers the exact value, then the first wildcard, then the bare key.
func (l *nodeList) find(entry Entry) *node {
	n := l.exact[entry]
	if n != nil && entry.Value != "" {
		return n
	}
	for _, n := range l.wildcards {
		if n.Key == entry.Key && glob.Match(n.Value, entry.Value) {
			return n
		}
	}
	return l.exact[Entry{Key: entry.Key}]
}

// match returns the rule at exactly d's depth, if there is one, and the keys and
// values under which it counts d. It never backtracks.
func (l *nodeList) match(d Descriptor) (found *rule, client []string) {
	client = make([]string, 0, 2*len(d))
	for _, entry := range d {
		n := l.find(entry)
		switch {
		case n == nil:
			return nil, nil
		case n.shared:
			entry.Value = n.Value
		case n.ipv6Prefix > 0:
			entry.Value = inbound.Group(entry.Value, n.ipv6Prefix)
		}
		found = n.rule
		l = n.below
		client = append(client, entry.Key, entry.Value)
	}
	return found, client
}

// checks returns a check for each rule that a request matches, less the rules that
// others replace.
func (s *RuleSet) checks(domain string, descriptors []Descriptor) []inbound.Check {
	top := s.domains[domain]
	if top == nil {
		return nil
	}
	var (
		checks           []inbound.Check
		labels, replaced []string
	)
	for _, d := range descriptors {
		r, client := top.match(d)
		if r != nil {
			checks = append(checks, inbound.Check{Rule: r.Rule, Scope: domain, Client: client})
			labels = append(labels, r.label)
			replaced = append(replaced, r.replaces...)
		}
	}
	kept := checks[:0]
	for i, c := range checks {
		if !slices.Contains(replaced, labels[i]) {
			kept = append(kept, c)
		}
	}
	return kept
}
