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

// A reading is what a reply says about one limit.
type reading struct {
	Count
	// stated says that the reply has a count, and known that it is a usable one.
	stated, known bool
	// wait, if hasWait, is the seconds until the reset, as read at from.
	wait    float64
	hasWait bool
	from    string
}

func (r *reading) exhausted() bool { return r.known && r.Remaining == 0 }

// setRemaining takes a negative count, which providers send for "unknown", as such.
func (r *reading) setRemaining(n float64, ok bool) {
	r.known = ok && n >= 0
	if r.known {
		r.Remaining = int64(min(n, maxCount))
	}
}

// readCounters reads the API's own counters, then the common headers that none of them claims.
func (r *Rules) readCounters(resp *Response, now time.Time) []reading {
	base := sentAt(resp, now)
	var readings []reading
	var claimed []Source
	take := func(c *Counter) {
		if !slices.ContainsFunc(claimed, c.Amount.samePlace) {
			claimed = append(claimed, c.Amount)
			readings = append(readings, c.read(resp, base)...)
		}
	}
	for i := range r.Counters {
		if r.Counters[i].When.matches(resp) {
			r.Counters[i].each(resp, take)
		}
	}
	for _, c := range commonCounters(resp.Header) {
		c.Reset = r.withDeclaredUnit(c.Reset, resp)
		take(&c)
	}
	readings = append(readings, readIETF(resp.Header, base)...)
	readings = slices.DeleteFunc(readings, func(found reading) bool { return !found.stated && !found.hasWait })
	return stillTrue(readings, age(resp))
}

// stillTrue returns what holds of readings that a cache has kept for so many
// seconds: only that a limit is used up, until its reset.
func stillTrue(readings []reading, age float64) []reading {
	if age == 0 {
		return readings
	}
	var kept []reading
	for _, found := range readings {
		if found.exhausted() && found.hasWait && found.wait > age {
			found.wait -= age
			found.Reset = min(found.Reset, duration(found.wait))
			kept = append(kept, found)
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

// read returns one reading or, where the places hold lists side by side such as
// "0, 2900" and "1, 1200000", one for each limit.
func (c *Counter) read(resp *Response, base time.Time) []reading {
	amounts := listed(c.Amount.values(resp))
	sizes := listed(c.Max.values(resp))
	resets := listed(c.Reset.values(resp))
	n := len(amounts)
	if n < 2 || n > maxItems || (len(resets) != n && len(sizes) != n) {
		return []reading{c.readOne(amounts, sizes, resets, base)}
	}

	entry := func(list []string, i int) []string {
		if len(list) == n {
			return list[i : i+1]
		}
		return list
	}
	var readings []reading
	for i := range n {
		size, hasSize := least(entry(sizes, i), leadingNumber)
		if hasSize && size == 0 {
			continue // a limit of 0 in a list is one that the plan does not have
		}
		found := c.readOne(entry(amounts, i), entry(sizes, i), entry(resets, i), base)
		if len(slices.Compact(slices.Clone(sizes))) > 1 || len(slices.Compact(slices.Clone(resets))) > 1 {
			found.Period = 0 // they are different limits, and not one header sent twice
		}
		if len(c.periods) == n {
			found.Period = c.periods[i]
		}
		readings = append(readings, found)
	}
	return readings
}

// readOne reads one limit. Of several counts the least counts, and of several resets the latest.
func (c *Counter) readOne(amounts, sizes, resets []string, base time.Time) reading {
	r := reading{Count: Count{Period: c.Period, Counts: c.Counts, Scope: c.Scope}, from: c.Reset.String()}
	r.stated = len(amounts) > 0
	r.setRemaining(least(amounts, func(text string) (float64, bool) { return c.remaining(text, sizes) }))
	r.wait, r.hasWait = longestWait(resets, c.Reset.Unit, base)
	if r.hasWait && !c.UntilFull {
		r.Reset = duration(r.wait)
		r.HasReset = true
	}
	return r
}

func (c *Counter) remaining(text string, sizes []string) (float64, bool) {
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
func leadingNumber(text string) (float64, bool) {
	number, _, _ := strings.Cut(text, ";")
	return parseNumber(number)
}
