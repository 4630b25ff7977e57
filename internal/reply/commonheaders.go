package reply

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// commonHeader splits a name such as X-RateLimit-Remaining-Tokens into the
// words before its role, the role, and the words after it.
var commonHeader = regexp.MustCompile(`^((?:x-)?rate-?limit(?:-[a-z0-9_]+)*?)-(remaining|reset-after|reset)((?:-[a-z0-9_]+)*)$`)

var periodWords = map[string]time.Duration{
	"second":  time.Second,
	"minute":  time.Minute,
	"hour":    time.Hour,
	"hourly":  time.Hour,
	"day":     24 * time.Hour,
	"daily":   24 * time.Hour,
	"month":   31 * 24 * time.Hour,
	"monthly": 31 * 24 * time.Hour,
}

// commonCounters pairs each remaining count with its own reset, among the
// X-RateLimit-*, X-Rate-Limit-* and RateLimit-* headers.
func commonCounters(header http.Header) []Counter {
	var counters []Counter
	for name := range header {
		if !hasPrefixFold(name, "x-rate") && !hasPrefixFold(name, "rate") {
			continue
		}
		m := commonHeader.FindStringSubmatch(strings.ToLower(name))
		if m == nil {
			continue
		}
		c := commonCounter(header, m[1], m[3])
		if !slices.ContainsFunc(counters, func(other Counter) bool { return other.Amount == c.Amount }) {
			counters = append(counters, c)
		}
	}
	slices.SortFunc(counters, func(a, b Counter) int { return strings.Compare(a.Amount.Header, b.Amount.Header) })
	return counters
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

// commonCounter takes the limit's period and cost from the words around the role.
func commonCounter(header http.Header, before, after string) Counter {
	named := func(role string) string { return http.CanonicalHeaderKey(before + "-" + role + after) }
	c := Counter{
		Amount: Source{Header: named("remaining")},
		Max:    Source{Header: named("limit")},
		Reset:  Source{Header: named("reset")},
	}
	for _, item := range items(joined(header, named("policy"))) {
		c.periods = append(c.periods, item.period())
	}
	// A length of time is better than an instant: it needs no clock.
	delta := named("reset-after")
	if header.Get(delta) != "" {
		c.Reset = Source{Header: delta, Unit: Seconds}
	}

	_, words, _ := strings.Cut(before+after, "limit")
	var cost []string
	for _, word := range strings.Split(words, "-")[1:] {
		// LLM services name their limits so, and mean "time until full" by a reset.
		c.UntilFull = c.UntilFull || word == "requests" || word == "tokens"
		if period, ok := periodWords[word]; ok {
			c.Period = period
		} else if word != "requests" {
			cost = append(cost, word)
		}
	}
	c.Counts = strings.Join(cost, "_")
	if words == "" {
		c.Period, _ = policy(header, header.Get(named("limit")))
	}
	return c
}

// readIETF reads the RateLimit header, in the drafts' earlier form
// ("limit=10, remaining=0, reset=7") and their later one (`"min";r=0;t=20`).
func readIETF(header http.Header, base time.Time) []quotaInfo {
	list := joined(header, "RateLimit")
	if list == "" {
		return nil
	}
	var quotas []quotaInfo
	add := func(name string, remaining, reset []string) {
		quota := quotaInfo{stated: len(remaining) > 0, from: "RateLimit"}
		quota.Period, quota.Counts = policy(header, name)
		quota.setRemaining(least(remaining, parseNumber))
		quota.wait, quota.hasWait = longestWait(reset, Guess, base)
		quota.Reset = duration(quota.wait)
		quota.HasReset = quota.hasWait
		if quota.stated || quota.hasWait {
			quotas = append(quotas, quota)
		}
	}
	add(cmp.Or(params(list, "limit")...), params(list, "remaining"), params(list, "reset"))
	for _, item := range items(list) {
		add(item.name, params(item.params, "r"), params(item.params, "t"))
	}
	return quotas
}

// policy finds the period and the cost of the limit that RateLimit-Policy names.
func policy(header http.Header, name string) (period time.Duration, counts string) {
	for _, item := range items(joined(header, "RateLimit-Policy")) {
		if item.name != name {
			continue
		}
		period = item.period()
		unit := cmp.Or(params(item.params, "qu")...)
		if unit != "requests" {
			counts = unit
		}
		break
	}
	return period, counts
}

// joined returns all the lines of a header as one list.
func joined(header http.Header, name string) string {
	return strings.Join(header.Values(name), ",")
}

// An item is one entry of a list such as `"min";r=0;t=20, "day";r=900`. It is read by a
// pattern, since a parser of structured fields would refuse a list with any mistake in it.
type item struct{ name, params string }

// period is a policy's window, or zero.
func (i item) period() time.Duration {
	seconds, _ := least(params(i.params, "w"), parseNumber)
	return duration(max(0, seconds))
}

// itemPattern is a name, which may hold commas where it is quoted, and its parameters.
var itemPattern = regexp.MustCompile(`("(?:[^"\\]|\\.)*"|[^\s",;]+)\s*;([^,]*)`)

// maxItems is far above any real list, and keeps looking up each item's policy cheap.
const maxItems = 32

func items(list string) []item {
	var found []item
	for _, m := range itemPattern.FindAllStringSubmatch(list, maxItems) {
		found = append(found, item{name: strings.Trim(m[1], `"`), params: m[2]})
	}
	return found
}
