package config

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/reply"
)

// readQuotas reads the limits, the named keys, and how their costs are found.
func (a *API) readQuotas(l layers) {
	before := l.user.Mistakes()
	refuseBlank(l.get("limits"), "a list such as [60/minute], or leave the field out")
	entries := readLimits(l.get("limits"))
	a.PerKey = Quota{Limits: prepare(entries, false), Concurrency: readConcurrency(l.get("concurrency"))}
	a.Shared = prepare(entries, true)
	if len(entries) == 0 && a.PerKey.Concurrency == 0 && l.user.Mistakes() == before {
		l.user.Get("limits").Errorf("needs at least one limit, such as [60/minute], unless concurrency is set")
	}
	a.Keys = map[string]Quota{}
	for _, n := range l.get("keys").Entries() {
		entries = append(entries, a.readKey(n)...)
	}
	counted := map[string]bool{}
	for _, e := range entries {
		a.checkCoverage(e)
		if e.Counts != "" {
			counted[e.Counts] = true
		}
	}
	if l.user.Mistakes() == before {
		checkEstimated(l.user.Get("estimate"), counted)
	}
	a.estimates = readEstimates(l.at("estimate"))
	a.actuals = gatherActuals(entries)
	// Limits that replace the preset's still settle as its own did.
	for name, fields := range gatherActuals(readLimits(l.preset.Get("limits"))) {
		if counted[name] && a.actuals[name] == nil {
			a.actuals[name] = fields
		}
	}
}

// refuseBlank is for a field whose value, if it were lost, would take a safeguard with it.
func refuseBlank(n yamldoc.Node, what string) {
	if n.Written() && !n.IsSet() {
		n.Errorf("is empty: write %s", what)
	}
}

func readConcurrency(n yamldoc.Node) int {
	refuseBlank(n, "a number, or off")
	if n.IsOff() {
		return 0
	}
	return int(n.Int(1, maxCount))
}

// readKey gives a named key the API's quota, but for what it sets itself.
func (a *API) readKey(n yamldoc.Node) []limitEntry {
	n.Fields("limits", "concurrency")
	quota := a.PerKey
	entries := readLimits(n.Get("limits"))
	if n.Get("limits").IsSet() {
		quota.Limits = prepare(entries, false)
	}
	if n.Get("concurrency").Written() {
		quota.Concurrency = readConcurrency(n.Get("concurrency"))
	}
	for _, e := range entries {
		if e.shared {
			e.node.Get("scope").Errorf("a limit on all keys belongs in the API's own limits")
		}
	}
	a.Keys[n.Key()] = quota
	return entries
}

// checkCoverage refuses a match that repeats the url's path, and so would cover nothing.
func (a *API) checkCoverage(e limitEntry) {
	if a.URL == nil {
		return
	}
	base := strings.TrimRight(a.URL.Path, "/") + "/"
	for pattern := range strings.FieldsSeq(e.Match) {
		rest, ok := strings.CutPrefix(pattern, base)
		if ok && base != "/" {
			e.node.Errorf("a path is matched as jobs write it, without the url's %s: write /%s", strings.TrimSuffix(base, "/"), rest)
		}
	}
}

func checkEstimated(estimates yamldoc.Node, counted map[string]bool) {
	for _, n := range estimates.Entries() {
		if !counted[n.Key()] && !n.IsOff() {
			n.KeyErrorf("no limit counts it: %s", unknown("cost", n.Key(), counted))
		}
	}
}

// gatherActuals gives each cost its fields. A cost has one value, whichever limits count it.
func gatherActuals(entries []limitEntry) map[string][]reply.Field {
	actuals := map[string][]reply.Field{}
	for _, e := range entries {
		if e.actual == nil {
			continue
		}
		first, ok := actuals[e.Counts]
		if ok && !slices.Equal(first, e.actual) {
			e.node.Get("actual").Errorf("differs from the actual of another limit that counts %s", e.Counts)
		}
		actuals[e.Counts] = e.actual
	}
	return actuals
}
