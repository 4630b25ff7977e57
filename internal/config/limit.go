package config

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a zone must mean the same on a machine without the database

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

// A limitScope says whose calls a limit counts together.
type limitScope int

const (
	keyScope limitScope = iota
	apiScope
)

var limitScopeWords = []string{keyScope: "key", apiScope: "api"}

// A limitEntry is one item of a list of limits.
type limitEntry struct {
	gate.Limit
	scope limitScope
	// actual holds the fields of a reply that state what the call really cost.
	actual []reply.Field
	node   yamldoc.Node
}

// ParseLimit reads one limit as it stands in the list in sluice.yaml: "60/minute"
// or "{rate: 10000/minute, scope: api}". shared says that it counts all keys together.
func ParseLimit(text string) (limit gate.Limit, shared bool, err error) {
	node, err := yamldoc.Parse("", []byte(text))
	if err != nil {
		return gate.Limit{}, false, withoutPosition(err)
	}
	entry := readLimit(node)
	if entry.actual != nil {
		node.Get("actual").Errorf("can be set only in the configuration")
	}
	if err := node.Err(); err != nil {
		return gate.Limit{}, false, withoutPosition(err)
	}
	return entry.Limit, entry.scope == apiScope, nil
}

// withoutPosition returns the first mistake in err without its line and column,
// which mean nothing on a command line.
func withoutPosition(err error) error {
	if mistake, ok := errors.AsType[*yamldoc.Error](err); ok {
		return errors.New(strings.TrimPrefix(mistake.Path+": "+mistake.Message, ": "))
	}
	return err
}

var (
	leadingDigits = regexp.MustCompile(`^\d{1,3}(?:,\d{3})*$`)
	digitGroup    = regexp.MustCompile(`^\d{3}(?:$|\D)`)
)

// readLimits reads one limit or a list. It rejoins a rate that YAML has split at a
// comma, as in [5,000/day].
func readLimits(node yamldoc.Node) []limitEntry {
	var entries []limitEntry
	items := node.OneOrMore()
	for len(items) > 0 {
		item := items[0]
		items = items[1:]
		if !item.IsText() {
			entries = append(entries, readLimit(item))
			continue
		}
		rate := text(item)
		for len(items) > 0 && continuesNumber(item, rate, items[0]) {
			rate += "," + items[0].Text()
			items = items[1:]
		}
		entries = append(entries, limitEntry{Limit: readRate(item, rate), node: item})
	}
	return entries
}

// continuesNumber reports whether next is the rest of a number, after a bare comma.
func continuesNumber(first yamldoc.Node, digits string, next yamldoc.Node) bool {
	line, column := first.Position()
	nextLine, nextColumn := next.Position()
	adjacent := nextLine == line && nextColumn == column+len(digits)+len(",")
	return adjacent && leadingDigits.MatchString(digits) && next.IsText() && digitGroup.MatchString(next.Text())
}

func readRate(node yamldoc.Node, rate string) gate.Limit {
	limit, err := gate.ParseRate(rate)
	if err != nil {
		node.Errorf("%v", err)
	}
	return limit
}

func readLimit(node yamldoc.Node) limitEntry {
	if !node.IsMap() {
		return limitEntry{Limit: readRate(node, text(node)), node: node}
	}
	entry := limitEntry{node: node}
	if refuseSplitRate(node) {
		return entry
	}

	before := node.Mistakes()
	node.Fields("rate", "scope", "algorithm", "burst", "zone", "reserve", "counts", "actual", "match", "except")
	entry.Limit = readRate(node.Get("rate"), text(node.Require("rate")))
	scope, _ := node.Get("scope").Choice(limitScopeWords...)
	entry.scope = limitScope(scope)
	entry.Burst = node.Get("burst").Int(1, gate.MaxAmount)
	entry.Zone = readZone(node.Get("zone"))
	entry.Algorithm = readAlgorithm(node.Get("algorithm"), &entry.Limit)
	entry.Reserve = readReserve(node.Get("reserve"), &entry.Limit)
	entry.Counts = readCostName(node.Get("counts"))
	entry.Match = readCoverage(node)
	entry.actual = jsonFields(node.Get("actual"))

	if entry.actual != nil && entry.Counts == "" && node.Mistakes() == before {
		node.Get("actual").Errorf("needs counts, the name of the cost that it settles")
	}
	if node.Mistakes() > before {
		return entry
	}
	if _, err := gate.Prepare(entry.Limit); err != nil {
		node.Errorf("%v", err)
	}
	return entry
}

// refuseSplitRate refuses {rate: 5,000/day}, which YAML reads as two fields.
func refuseSplitRate(node yamldoc.Node) (refused bool) {
	split := slices.ContainsFunc(node.Entries(), func(field yamldoc.Node) bool {
		return !field.IsSet() && digitGroup.MatchString(field.Key())
	})
	if split {
		node.Errorf(`inside { }, a number with a comma needs quotes: "5,000/day"`)
	}
	return split
}

// readAlgorithm infers an algorithm that is not named: only a token bucket has a burst,
// and only a fixed window has a zone.
func readAlgorithm(node yamldoc.Node, limit *gate.Limit) gate.Algorithm {
	switch {
	case node.Written():
		algorithm, err := gate.ParseAlgorithm(text(node))
		if err != nil {
			node.Errorf("%v", err)
		}
		return algorithm
	case limit.Burst != 0:
		return gate.TokenBucket
	case limit.Zone != nil:
		return gate.FixedWindow
	}
	return gate.SlidingWindow
}

func readZone(node yamldoc.Node) *time.Location {
	name := text(node)
	if name == "" {
		return nil
	}
	zone, err := time.LoadLocation(name)
	// "Local" would differ from one worker to the next.
	if err != nil || zone == time.Local {
		node.Errorf("%q is not a time zone: write one like America/Los_Angeles or UTC", name)
		return nil
	}
	return zone
}

// readReserve reads a count or a percentage. It rounds a percentage up, so that a small
// one still reserves something.
func readReserve(node yamldoc.Node, limit *gate.Limit) int64 {
	number, isShare := strings.CutSuffix(text(node), "%")
	if !isShare {
		return node.Int(0, gate.MaxAmount)
	}
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	inRange := percent >= 0 && percent < 100
	if err != nil || !inRange {
		node.Errorf("must be a count, or a share below 100%% such as 10%%")
		return 0
	}
	capacity := limit.Amount
	if limit.Burst != 0 {
		capacity = limit.Burst
	}
	return int64(math.Ceil(float64(capacity) * percent / 100))
}

// readCostName returns "" for calls, which are what a limit counts by default.
func readCostName(node yamldoc.Node) string {
	name := text(node)
	if name != "" && !namePattern.MatchString(name) {
		node.Errorf(nameAdvice)
	}
	if strings.EqualFold(name, "calls") || strings.EqualFold(name, "requests") {
		return ""
	}
	return name
}

// limitsOfScope returns the limits of one scope, prepared for the gate.
func limitsOfScope(entries []limitEntry, scope limitScope) []gate.Limit {
	var limits []gate.Limit
	for _, entry := range entries {
		if entry.scope == scope {
			limits = append(limits, entry.Limit)
		}
	}
	if len(limits) == 0 {
		return nil
	}
	prepared, _ := gate.Prepare(limits...) // Each was checked when it was read.
	return prepared
}
