package config

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/reply"
)

// readQuotas reads the limits, the named keys, and how their costs are found.
func (a *API) readQuotas(settings layers) {
	before := settings.user.Mistakes()
	refuseBlank(settings.get("limits"), "a list such as [60/minute], or leave the field out")
	entries := readLimits(settings.get("limits"))
	a.PerKey = Quota{
		Limits:      limitsOfScope(entries, keyScope),
		Concurrency: readConcurrency(settings.get("concurrency")),
	}
	a.Shared = limitsOfScope(entries, apiScope)
	if len(entries) == 0 && a.PerKey.Concurrency == 0 && settings.user.Mistakes() == before {
		settings.user.Get("limits").Errorf("needs at least one limit, such as [60/minute], unless concurrency is set")
	}

	a.Keys = map[string]Quota{}
	for _, node := range settings.get("keys").Entries() {
		entries = append(entries, a.readKey(node)...)
	}

	counted := map[string]bool{}
	for _, entry := range entries {
		a.checkCoverage(entry)
		if entry.Counts != "" {
			counted[entry.Counts] = true
		}
	}
	if settings.user.Mistakes() == before {
		checkEstimated(settings.user.Get("estimate"), counted)
	}
	a.estimates = readEstimates(settings.field("estimate"))

	a.actuals = gatherActuals(entries)
	// Limits that replace the preset's still find their actual costs where its own did.
	for name, fields := range gatherActuals(readLimits(settings.preset.Get("limits"))) {
		if counted[name] && a.actuals[name] == nil {
			a.actuals[name] = fields
		}
	}
}

func readConcurrency(node yamldoc.Node) int {
	refuseBlank(node, "a number, or off")
	if node.IsOff() {
		return 0
	}
	return int(node.Int(1, maxCount))
}

// readKey gives a named key the API's quota, except for what the key sets itself. It
// returns the key's own limits.
func (a *API) readKey(node yamldoc.Node) []limitEntry {
	node.Fields("limits", "concurrency")
	quota := a.PerKey
	entries := readLimits(node.Get("limits"))
	if node.Get("limits").IsSet() {
		quota.Limits = limitsOfScope(entries, keyScope)
	}
	if node.Get("concurrency").Written() {
		quota.Concurrency = readConcurrency(node.Get("concurrency"))
	}
	for _, entry := range entries {
		if entry.scope == apiScope {
			entry.node.Get("scope").Errorf("a limit on all keys belongs in the API's own limits")
		}
	}
	a.Keys[node.Key()] = quota
	return entries
}

// checkCoverage refuses a match that repeats the url's path, and so would cover nothing.
func (a *API) checkCoverage(entry limitEntry) {
	if a.URL == nil {
		return
	}
	base := strings.TrimRight(a.URL.Path, "/") + "/"
	if base == "/" {
		return
	}
	for pattern := range strings.FieldsSeq(entry.Match) {
		if rest, ok := strings.CutPrefix(pattern, base); ok {
			entry.node.Errorf("a path is matched as jobs write it, without the url's %s: write /%s",
				strings.TrimSuffix(base, "/"), rest)
		}
	}
}

// checkEstimated refuses an estimate of a cost that no limit counts.
func checkEstimated(estimates yamldoc.Node, counted map[string]bool) {
	for _, node := range estimates.Entries() {
		if !counted[node.Key()] && !node.IsOff() {
			node.KeyErrorf("no limit counts it: %s", unknownName("cost", node.Key(), counted))
		}
	}
}

// gatherActuals returns, for each cost, the fields of a reply that state it. A cost has
// one value, so the limits that count it must agree.
func gatherActuals(entries []limitEntry) map[string][]reply.Field {
	actuals := map[string][]reply.Field{}
	for _, entry := range entries {
		if entry.actual == nil {
			continue
		}
		first, ok := actuals[entry.Counts]
		if ok && !slices.Equal(first, entry.actual) {
			entry.node.Get("actual").Errorf("differs from the actual of another limit that counts %s", entry.Counts)
		}
		actuals[entry.Counts] = entry.actual
	}
	return actuals
}
