// Package rules limits inbound requests by files in the format of
// envoyproxy/ratelimit, with some additions.
package rules

import (
	"slices"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/inbound"
	"github.com/sluice/sluice/internal/text/glob"
)

// An Entry is one key and value of a [Descriptor].
type Entry struct{ Key, Value string }

// A Descriptor says what a request is, from the general to the particular.
type Descriptor []Entry

// A Set is the checked rules of one or more domains.
type Set struct {
	domains map[string]*level
	keys    map[string]keyTree // by domain
	rules   []*rule
	// path is where the files were found, and files what was in them.
	path  string
	files []file
}

// Size counts the domains and the rules.
func (s *Set) Size() (domains, rules int) { return len(s.domains), len(s.rules) }

// A level is one list of descriptors in a file.
type level struct {
	// exact holds every node, those with no value under an empty one.
	exact     map[Entry]*node
	wildcards []*node
}

type node struct {
	Entry
	// shared makes all values that match a wildcard count as one.
	shared     bool
	ipv6Prefix int
	rule       *rule // nil if the node only leads to others, or exempts its value
	below      *level
}

type rule struct {
	*inbound.Rule
	// label is what other rules name in replaces.
	label    string
	replaces []string
	penalty  *inbound.Penalty
	webhook  *inbound.Webhook
	place    yamldoc.Node
}

// find prefers the exact value, then the first wildcard, then the bare key.
func (l *level) find(e Entry) *node {
	n := l.exact[e]
	if n != nil && e.Value != "" {
		return n
	}
	for _, n := range l.wildcards {
		if n.Key == e.Key && glob.Match(n.Value, e.Value) {
			return n
		}
	}
	return l.exact[Entry{Key: e.Key}]
}

// match returns the rule at exactly d's depth, if there is one, and the keys and
// values under which it counts d. It never backtracks.
func (l *level) match(d Descriptor) (found *rule, client []string) {
	client = make([]string, 0, 2*len(d))
	for _, e := range d {
		n := l.find(e)
		switch {
		case n == nil:
			return nil, nil
		case n.shared:
			e.Value = n.Value
		case n.ipv6Prefix > 0:
			e.Value = inbound.Group(e.Value, n.ipv6Prefix)
		}
		found = n.rule
		l = n.below
		client = append(client, e.Key, e.Value)
	}
	return found, client
}

// checks returns what applies to a request, less the rules that others replace.
func (s *Set) checks(domain string, descriptors []Descriptor) []inbound.Check {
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
