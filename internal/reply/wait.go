package reply

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Unit says what a bare number means as a time. Dates and durations ("6m0s")
// carry their own unit, and are understood everywhere.
type Unit uint8

// The units.
const (
	// Guess takes a number for an epoch time, in seconds or milliseconds, if it
	// is a plausible one, and otherwise for seconds.
	Guess Unit = iota
	Seconds
	Milliseconds
	Minutes
	EpochSeconds
	EpochMilliseconds
)

// An epoch time is plausible from 2001 to ten years ahead. So 9999999999, which
// servers send to mean "never", is a number of seconds.
const (
	earliestEpoch = 1e9
	epochHorizon  = 10 * 365 * 24 * 60 * 60
)

// wait reads the seconds that s asks for, counted from base. Of several, the longest counts.
func (s Source) wait(resp *Response, base time.Time) (float64, bool) {
	return longestWait(s.values(resp), s.Unit, base)
}

func longestWait(values []string, unit Unit, base time.Time) (longest float64, found bool) {
	for _, value := range values {
		// Commas join repeated headers, but also follow the weekday of a date.
		for piece := range strings.SplitSeq(value, ",") {
			if seconds, ok := parseWait(strings.Trim(piece, " \t\""), unit, base); ok {
				longest, found = max(longest, seconds), true
			}
		}
	}
	return longest, found
}

// parseWait gives finite seconds, which are negative for a time in the past.
func parseWait(text string, unit Unit, base time.Time) (float64, bool) {
	if n, ok := parseNumber(text); ok {
		return unit.seconds(n, epoch(base)), n >= 0
	}
	if seconds, ok := parseDuration(text); ok {
		return seconds, true
	}
	for _, layout := range dateLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return epoch(t) - epoch(base), true
		}
	}
	return 0, false
}

// dateLayouts are HTTP's three, the first two without their weekday, and ISO
// 8601 as servers write it. A date without a zone is in UTC.
var dateLayouts = []string{
	"2 Jan 2006 15:04:05 GMT", "2 Jan 2006 15:04:05 UTC", "2 Jan 2006 15:04:05 -0700",
	"02-Jan-06 15:04:05 GMT", time.ANSIC,
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05",
	"2006-01-02T15:04Z07:00", "2006-01-02T15:04Z0700", "2006-01-02T15:04",
	"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 -0700", "2006-01-02 15:04:05 UTC", time.DateTime,
}

func epoch(t time.Time) float64 { return float64(t.Unix()) + float64(t.Nanosecond())/1e9 }

func (u Unit) seconds(n, now float64) float64 {
	plausible := func(at float64) bool { return u == Guess && earliestEpoch <= at && at <= now+epochHorizon }
	switch {
	case u == EpochSeconds || plausible(n):
		return n - now
	case u == EpochMilliseconds || plausible(n/1000):
		return n/1000 - now
	case u == Milliseconds:
		return n / 1000
	case u == Minutes:
		return finite(n * 60)
	}
	return n
}

func finite(n float64) float64 { return max(-math.MaxFloat64, min(n, math.MaxFloat64)) }

// parseNumber reads a plain decimal number: no exponent, "Inf" or "NaN".
func parseNumber(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if text == "" || strings.Trim(strings.TrimPrefix(text, "-"), "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return finite(n), err == nil || math.IsInf(n, 0)
}

var (
	durationTerm  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-zµ]+) ?`)
	durationUnits = map[string]float64{
		"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3,
		"s": 1, "sec": 1, "secs": 1, "second": 1, "seconds": 1,
		"m": 60, "min": 60, "mins": 60, "minute": 60, "minutes": 60,
		"h": 3600, "hour": 3600, "hours": 3600, "d": 86400, "day": 86400, "days": 86400,
	}
)

// parseDuration reads "6m0s", "30 seconds" or "PT30S". Unlike
// [time.ParseDuration], it has no upper bound.
func parseDuration(text string) (seconds float64, ok bool) {
	for rest := strings.TrimPrefix(strings.ToLower(text), "pt"); rest != ""; ok = true {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil || durationUnits[term[2]] == 0 {
			return 0, false
		}
		n, _ := parseNumber(term[1])
		seconds, rest = finite(seconds+n*durationUnits[term[2]]), rest[len(term[0]):]
	}
	return seconds, ok
}

// sentAt is the server's own idea of now, against which its dates are measured.
func sentAt(resp *Response, now time.Time) time.Time {
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		return date
	}
	return now
}

// retryAfter lists the headers that state a wait outright, the most exact first.
var retryAfter = []Source{
	{Header: "Retry-After-Ms", Unit: Milliseconds},
	{Header: "X-Ms-Retry-After-Ms", Unit: Milliseconds},
	{Header: "Retry-After"},
}

func (w *Wait) read(resp *Response, base time.Time) (seconds float64, from Source, ok bool) {
	if !w.When.matches(resp) {
		return 0, Source{}, false
	}
	if w.At != (Source{}) {
		seconds, ok = w.At.wait(resp, base)
		return seconds, w.At, ok
	}
	needed, hasNeeded := w.Needed.number(resp)
	available, hasAvailable := w.Available.number(resp)
	rate, _ := w.PerSecond.number(resp)
	if !hasNeeded || !hasAvailable || rate <= 0 {
		return 0, Source{}, false
	}
	return max(0, finite((needed-available)/rate)), w.Needed, true
}
