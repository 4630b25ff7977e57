package reply

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/glob"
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
	if r.known = ok && n >= 0; r.known {
		r.Remaining = int64(min(n, maxCount))
	}
}

// readCounters reads the API's own counters, then the common headers that none of them claims.
func (r *Rules) readCounters(resp *Response, base time.Time) []reading {
	var readings []reading
	var claimed []Source
	take := func(c *Counter) {
		if slices.ContainsFunc(claimed, c.Amount.samePlace) {
			return
		}
		claimed = append(claimed, c.Amount)
		if found := c.read(resp, base); found.stated || found.hasWait {
			readings = append(readings, found)
		}
	}
	for i := range r.Counters {
		if r.Counters[i].When.matches(resp) {
			r.Counters[i].each(resp, take)
		}
	}
	for _, c := range commonCounters(resp.Header) {
		take(&c)
	}
	return append(readings, readIETF(resp.Header, base)...)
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

func (c *Counter) read(resp *Response, base time.Time) reading {
	r := reading{Count: Count{Period: c.Period, Counts: c.Counts, Scope: c.Scope}, from: c.Reset.String()}
	values := c.Amount.values(resp)
	r.stated = len(values) > 0
	r.setRemaining(least(values, func(text string) (float64, bool) { return c.remaining(text, resp) }))
	r.wait, r.hasWait = c.Reset.wait(resp, base)
	if r.hasWait && !c.UntilFull {
		r.Reset, r.HasReset = duration(r.wait), true
	}
	return r
}

func (c *Counter) remaining(text string, resp *Response) (float64, bool) {
	amount, size, paired := strings.Cut(text, "/")
	amount, _, _ = strings.Cut(amount, ";") // as in "76;w=21600"
	n, ok := parseNumber(amount)
	if !c.Used {
		return n, ok
	}
	size, _, _ = strings.Cut(size, "(") // as in "17/250(appName=x)"
	total, hasTotal := parseNumber(size)
	if !paired {
		total, hasTotal = c.Max.number(resp)
	}
	return max(0, total-n), ok && hasTotal && n >= 0 && total > 0
}
