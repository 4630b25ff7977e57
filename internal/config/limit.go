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

// A limitEntry is one item of a list of limits.
type limitEntry struct {
	gate.Limit
	shared bool
	actual []reply.Field
	node   yamldoc.Node
}

// ParseLimit reads one limit as it stands in the list in sluice.yaml: "60/minute"
// or "{rate: 10000/minute, scope: api}". shared says that it binds all keys together.
func ParseLimit(text string) (l gate.Limit, shared bool, err error) {
	n, err := yamldoc.Parse("", []byte(text))
	if err == nil {
		entry := readLimit(n)
		if entry.actual != nil {
			n.Get("actual").Errorf("can be set only in the configuration")
		}
		err = n.Err()
		if err == nil {
			return entry.Limit, entry.shared, nil
		}
	}
	// A command line has no lines and columns to point at.
	if e, ok := errors.AsType[*yamldoc.Error](err); ok {
		err = errors.New(strings.TrimPrefix(e.Path+": "+e.Message, ": "))
	}
	return gate.Limit{}, false, err
}

var (
	leadingDigits = regexp.MustCompile(`^\d{1,3}(?:,\d{3})*$`)
	digitGroup    = regexp.MustCompile(`^\d{3}(?:$|\D)`)
)

// readLimits rejoins a rate that YAML split at a comma, as in [5,000/day].
func readLimits(n yamldoc.Node) []limitEntry {
	var entries []limitEntry
	for items := n.OneOrMore(); len(items) > 0; {
		item := items[0]
		items = items[1:]
		if !item.IsText() {
			entries = append(entries, readLimit(item))
			continue
		}
		rate := text(item)
		for len(items) > 0 && continues(item, rate, items[0]) {
			rate = rate + "," + items[0].Text()
			items = items[1:]
		}
		entries = append(entries, limitEntry{Limit: readRate(item, rate), node: item})
	}
	return entries
}

// continues reports whether next is the rest of a number, after a bare comma.
func continues(first yamldoc.Node, digits string, next yamldoc.Node) bool {
	line, column := first.Position()
	nextLine, nextColumn := next.Position()
	return leadingDigits.MatchString(digits) && next.IsText() && digitGroup.MatchString(next.Text()) &&
		nextLine == line && nextColumn == column+len(digits)+len(",")
}

func readRate(n yamldoc.Node, rate string) gate.Limit {
	l, err := gate.ParseRate(rate)
	if err != nil {
		n.Errorf("%v", err)
	}
	return l
}

func readLimit(n yamldoc.Node) limitEntry {
	if !n.IsMap() {
		return limitEntry{Limit: readRate(n, text(n)), node: n}
	}
	e := limitEntry{node: n}
	if splitRate(n) {
		return e
	}
	before := n.Mistakes()
	n.Fields("rate", "scope", "algorithm", "burst", "zone", "reserve", "counts", "actual", "match", "except")
	e.Limit = readRate(n.Get("rate"), text(n.Require("rate")))
	scope, _ := n.Get("scope").Choice("key", "api")
	e.shared = scope == 1
	e.Burst = n.Get("burst").Int(1, gate.MaxAmount)
	e.Zone = readZone(n.Get("zone"))
	e.Algorithm = readAlgorithm(n.Get("algorithm"), &e.Limit)
	e.Reserve = readReserve(n.Get("reserve"), &e.Limit)
	e.Counts = readCostName(n.Get("counts"))
	e.Match = readCoverage(n)
	e.actual = jsonFields(n.Get("actual"))
	if e.actual != nil && e.Counts == "" && n.Mistakes() == before {
		n.Get("actual").Errorf("needs counts, the name of the cost that it settles")
	}
	if n.Mistakes() > before {
		return e
	}
	if _, err := gate.Prepare(e.Limit); err != nil {
		n.Errorf("%v", err)
	}
	return e
}

// splitRate refuses {rate: 5,000/day}, which YAML reads as two fields.
func splitRate(n yamldoc.Node) bool {
	split := slices.ContainsFunc(n.Entries(), func(field yamldoc.Node) bool {
		return !field.IsSet() && digitGroup.MatchString(field.Key())
	})
	if split {
		n.Errorf(`inside { }, a number with a comma needs quotes: "5,000/day"`)
	}
	return split
}

// readAlgorithm defaults to the one algorithm that has the settings given.
func readAlgorithm(n yamldoc.Node, l *gate.Limit) gate.Algorithm {
	switch {
	case n.Written():
		algorithm, err := gate.ParseAlgorithm(text(n))
		if err != nil {
			n.Errorf("%v", err)
		}
		return algorithm
	case l.Burst != 0:
		return gate.TokenBucket
	case l.Zone != nil:
		return gate.FixedWindow
	}
	return gate.SlidingWindow
}

func readZone(n yamldoc.Node) *time.Location {
	name := text(n)
	if name == "" {
		return nil
	}
	zone, err := time.LoadLocation(name)
	// "Local" would differ from one worker to the next.
	if err != nil || zone == time.Local {
		n.Errorf("%q is not a time zone: write one like America/Los_Angeles or UTC", name)
		return nil
	}
	return zone
}

// readReserve rounds a share up, so that a small one is not lost.
func readReserve(n yamldoc.Node, l *gate.Limit) int64 {
	number, isShare := strings.CutSuffix(text(n), "%")
	if !isShare {
		return n.Int(0, gate.MaxAmount)
	}
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	inRange := percent >= 0 && percent < 100
	if err != nil || !inRange {
		n.Errorf("must be a count, or a share below 100%% such as 10%%")
		return 0
	}
	capacity := l.Amount
	if l.Burst != 0 {
		capacity = l.Burst
	}
	return int64(math.Ceil(float64(capacity) * percent / 100))
}

// readCostName gives "" for calls, which are what a limit counts by default.
func readCostName(n yamldoc.Node) string {
	name := text(n)
	if name != "" && !namePattern.MatchString(name) {
		n.Errorf(nameAdvice)
	}
	if strings.EqualFold(name, "calls") || strings.EqualFold(name, "requests") {
		return ""
	}
	return name
}

// prepare returns the entries of one scope. Each has been checked on its own.
func prepare(entries []limitEntry, shared bool) []gate.Limit {
	var limits []gate.Limit
	for _, e := range entries {
		if e.shared == shared {
			limits = append(limits, e.Limit)
		}
	}
	if len(limits) == 0 {
		return nil
	}
	ready, _ := gate.Prepare(limits...)
	return ready
}
