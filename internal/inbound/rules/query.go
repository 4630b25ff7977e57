package rules

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/gate"
)

// maxPairs is far more than any request's descriptors hold.
const maxPairs = 32

// A query is a request to the check route: Envoy's RateLimitRequest as a URL.
type query struct {
	domain      string
	descriptors []Descriptor
	// hits is how many requests this one counts as, under each descriptor. As in
	// Envoy, zero means one.
	hits int64
}

// parseQuery reads a query by the rules in s. A name that those rules use as a key
// is always a key, whatever else it might mean.
func (s *RuleSet) parseQuery(raw string) (query, error) {
	domain, pairs, err := parsePairs(raw)
	if err != nil {
		return query{}, err
	}

	q := query{domain: domain}
	keys := s.keys[domain]
	groups := []Descriptor{nil}
	hasHits := false
	for _, pair := range pairs {
		kind := s.kindOf(pair, domain)
		switch {
		case kind == entryPair || keys.uses(pair.Key):
			last := len(groups) - 1
			groups[last] = append(groups[last], pair)
		case kind == separatorPair:
			groups = append(groups, nil)
		case kind == hitsPair && hasHits:
			return query{}, errors.New("hits_addend is given twice: one value counts for all of the descriptors")
		case kind == hitsPair:
			hasHits = true
			q.hits, err = strconv.ParseInt(pair.Value, 10, 64)
			if err != nil || q.hits < 0 || q.hits > gate.MaxAmount {
				return query{}, fmt.Errorf("hits_addend must be a whole number from 0 to %d", int64(gate.MaxAmount))
			}
		case kind == otherDomainPair:
			return query{}, fmt.Errorf(
				"the query names a second domain, %q: check each domain in a request of its own", pair.Value)
		default:
			return query{}, fmt.Errorf("%q cannot be counted: a query has a domain, descriptors and hits_addend, "+
				"as in ?domain=web&user=ann&descriptor&path=/login&hits_addend=5", pair.Key)
		}
	}

	if len(groups) == 1 { // there were no separators
		groups = keys.split(s.domains[domain], groups[0])
	}
	q.descriptors = slices.DeleteFunc(groups, func(d Descriptor) bool { return len(d) == 0 })
	if domain == "" || len(q.descriptors) == 0 {
		return query{}, errors.New(
			"the query needs a domain and at least one pair, as in ?domain=web&remote_address=192.0.2.1")
	}
	return q, nil
}

// parsePairs keeps the order of the pairs, which url.ParseQuery would lose. Only
// the first "domain" is the domain, so a descriptor can have a key of that name.
func parsePairs(raw string) (domain string, pairs []Entry, err error) {
	for pair := range strings.SplitSeq(raw, "&") {
		rawKey, rawValue, _ := strings.Cut(pair, "=")
		key, keyErr := url.QueryUnescape(rawKey)
		value, valueErr := url.QueryUnescape(rawValue)
		switch {
		case pair == "":
			continue
		case keyErr != nil || valueErr != nil:
			return "", nil, fmt.Errorf("the query is not URL-encoded: %w", errors.Join(keyErr, valueErr))
		case key == "":
			return "", nil, errors.New("a pair in the query has no key")
		case key == "domain" && domain == "":
			domain = value
		case len(pairs) == maxPairs:
			return "", nil, fmt.Errorf("the query has more than %d pairs", maxPairs)
		default:
			pairs = append(pairs, Entry{key, value})
		}
	}
	return domain, pairs, nil
}

// A pairKind is what a pair in a query means.
type pairKind uint8

const (
	entryPair       pairKind = iota
	separatorPair            // the next descriptor begins
	hitsPair                 // Envoy's hits_addend
	otherDomainPair          // a domain of these rules, other than the query's
	unsupportedPair          // a field of Envoy's request that Sluice does not have
)

func (s *RuleSet) kindOf(pair Entry, domain string) pairKind {
	field := pair.Key
	i := strings.IndexAny(field, ".[")
	if i >= 0 { // as in descriptors[0].entries
		field = field[:i]
	}
	switch {
	case pair == Entry{"descriptor", ""} || pair == Entry{"domain", domain}:
		return separatorPair
	case pair.Key == "domain" && s.domains[pair.Value] != nil:
		return otherDomainPair
	case pair.Key == "hits_addend" || pair.Key == "hitsAddend":
		return hitsPair
	}
	switch field {
	case "descriptor", "descriptors", "entries", "limit",
		"hits_addend", "hitsAddend", "is_negative_hits", "isNegativeHits":
		return unsupportedPair
	}
	return entryPair
}
