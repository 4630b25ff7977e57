package reply

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/text/glob"
)

// maxCount keeps a count exact in a float64, and is above any limit.
const maxCount = 1 << 53

// A quotaInfo is what a reply says about one limit.
type quotaInfo struct {
	Count
	// stated says that the reply has a count, and known that it is a usable one.
	stated, known bool
	// wait, if hasWait, is the seconds until the reset.
	wait    float64
	hasWait bool
	// from names the place in the reply where the reset was read.
	from string
}

func (r *quotaInfo) exhausted() bool { return r.known && r.Remaining == 0 }

// setRemaining records a count. Providers send a negative one to mean "unknown".
func (r *quotaInfo) setRemaining(n float64, ok bool) {
	r.known = ok && n >= 0
	if r.known {
		r.Remaining = int64(min(n, maxCount))
	}
}

// readCounters reads the API's own counters, then the common headers that none of them claims.
func (r *Rules) readCounters(resp *Response, now time.Time) []quotaInfo {
	base := sentAt(resp, now)
	var quotas []quotaInfo
	var claimed []Source
	add := func(c *Counter) {
		if !slices.ContainsFunc(claimed, c.Amount.samePlace) {
			claimed = append(claimed, c.Amount)
			quotas = append(quotas, c.read(resp, base)...)
		}
	}
	for i := range r.Counters {
		if r.Counters[i].When.matches(resp) {
			r.Counters[i].each(resp, add)
		}
	}
	for _, c := range commonCounters(resp.Header) {
		c.Reset = r.withDeclaredUnit(c.Reset, resp)
		add(&c)
	}
	quotas = append(quotas, readIETF(resp.Header, base)...)
	quotas = slices.DeleteFunc(quotas, func(quota quotaInfo) bool { return !quota.stated && !quota.hasWait })
	return stillTrue(quotas, age(resp))
}

// stillTrue returns what can be believed of a reply that a cache has kept for age
// seconds, which is only that a limit is used up until its reset.
func stillTrue(quotas []quotaInfo, age float64) []quotaInfo {
	if age == 0 {
		return quotas
	}
	var kept []quotaInfo
	for _, quota := range quotas {
		if quota.exhausted() && quota.hasWait && quota.wait > age {
			quota.wait -= age
			quota.Reset = min(quota.Reset, duration(quota.wait))
			kept = append(kept, quota)
		}
	}
	return kept
}

func (s Source) samePlace(other Source) bool {
	return strings.EqualFold(s.Header, other.Header) && s.Param == other.Param && s.Field == other.Field
}

// each visits c or, if its header is a pattern, a copy for each header that fits.
func (c *Counter) each(resp *Response, visit func(*Counter)) {
	pattern := c.Amount.Header
	if !strings.Contains(pattern, "*") {
		visit(c)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(resp.Header)) {
		if !glob.Match(strings.ToLower(pattern), strings.ToLower(name)) {
			continue
		}
		one := *c
		for _, s := range []*Source{&one.Amount, &one.Max, &one.Reset} {
			if strings.EqualFold(s.Header, pattern) {
				s.Header = name
			}
		}
		visit(&one)
	}
}

// read returns one quota or, where the places hold lists side by side such as
// "0, 2900" and "1, 1200000", one for each limit.
func (c *Counter) read(resp *Response, base time.Time) []quotaInfo {
	amounts := listed(c.Amount.values(resp))
	sizes := listed(c.Max.values(resp))
	resets := listed(c.Reset.values(resp))
	n := len(amounts)
	sideBySide := n >= 2 && n <= maxItems && (len(resets) == n || len(sizes) == n)
	if !sideBySide {
		return []quotaInfo{c.readOne(amounts, sizes, resets, base)}
	}

	entry := func(list []string, i int) []string {
		if len(list) == n {
			return list[i : i+1]
		}
		return list
	}
	var quotas []quotaInfo
	for i := range n {
		size, hasSize := least(entry(sizes, i), leadingNumber)
		if hasSize && size == 0 {
			continue // a limit of 0 in a list is one that the plan does not have
		}
		quota := c.readOne(entry(amounts, i), entry(sizes, i), entry(resets, i), base)
		if !allEqual(sizes) || !allEqual(resets) {
			quota.Period = 0 // they are different limits, and not one header sent twice
		}
		if len(c.periods) == n {
			quota.Period = c.periods[i]
		}
		quotas = append(quotas, quota)
	}
	return quotas
}

func allEqual(values []string) bool {
	return !slices.ContainsFunc(values, func(value string) bool { return value != values[0] })
}

// readOne reads one limit. If there are several counts it takes the lowest, and of
// several resets the latest.
func (c *Counter) readOne(amounts, sizes, resets []string, base time.Time) quotaInfo {
	quota := quotaInfo{Count: Count{Period: c.Period, Counts: c.Counts, Scope: c.Scope}, from: c.Reset.String()}
	quota.stated = len(amounts) > 0
	quota.setRemaining(least(amounts, func(text string) (n float64, ok bool) { return c.remaining(text, sizes) }))
	quota.wait, quota.hasWait = longestWait(resets, c.Reset.Unit, base)
	if quota.hasWait && !c.UntilFull {
		quota.Reset = duration(quota.wait)
		quota.HasReset = true
	}
	return quota
}

// remaining reads what is left from one amount, which may state what was used instead.
func (c *Counter) remaining(text string, sizes []string) (left float64, ok bool) {
	amount, size, paired := strings.Cut(text, "/")
	n, ok := leadingNumber(amount)
	if !c.Used {
		return n, ok
	}
	size, _, _ = strings.Cut(size, "(") // as in "17/250(appName=x)"
	total, hasTotal := parseNumber(size)
	if !paired {
		total, hasTotal = least(sizes, parseNumber)
	}
	return max(0, total-n), ok && hasTotal && n >= 0 && total > 0
}

// leadingNumber reads a number that parameters may follow, as in "76;w=21600".
func leadingNumber(text string) (n float64, ok bool) {
	number, _, _ := strings.Cut(text, ";")
	return parseNumber(number)
}
