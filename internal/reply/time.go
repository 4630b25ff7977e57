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
	// Guess takes a number for an epoch time, in any unit from seconds to
	// nanoseconds, if it is a plausible one, and otherwise for seconds.
	Guess Unit = iota
	Seconds
	Milliseconds
	Minutes
	EpochSeconds
	EpochMilliseconds
	EpochMicroseconds
	EpochNanoseconds
)

// An epoch time is plausible from 2001 to ten years ahead. So 9999999999, which
// servers send to mean "never", is a number of seconds.
const (
	earliestEpoch = 1e9
	epochHorizon  = 10 * 365 * 24 * 60 * 60
)

// wait reads the seconds that s asks for, counted from base. Of several, the longest counts.
func (s Source) wait(resp *Response, base time.Time) (seconds float64, ok bool) {
	return longestWait(s.values(resp), s.Unit, base)
}

func longestWait(values []string, unit Unit, base time.Time) (longest float64, found bool) {
	for _, text := range listed(values) {
		if seconds, ok := parseWait(text, unit, base); ok {
			longest = max(longest, seconds)
			found = true
		}
	}
	return longest, found
}

var weekday = regexp.MustCompile(`^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*$`)

// listed returns the entries of a header's lines. Commas separate them, but also
// follow the weekday of a date.
func listed(values []string) []string {
	var entries []string
	for _, value := range values {
		for entry := range strings.SplitSeq(value, ",") {
			entry = strings.Trim(entry, " \t\"")
			if !weekday.MatchString(entry) {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// parseWait gives finite seconds, which are negative for a time in the past.
func parseWait(text string, unit Unit, base time.Time) (seconds float64, ok bool) {
	text, _, _ = strings.Cut(text, ";") // as in "30;w=60"
	if n, ok := parseNumber(text); ok {
		return unit.seconds(n, epoch(base)), n >= 0
	}
	if seconds, ok := parseDuration(text); ok {
		return seconds, true
	}
	for _, layout := range dateLayouts {
		t, err := time.Parse(layout, text)
		if err == nil {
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

// epoch is t in seconds since the Unix epoch.
func epoch(t time.Time) float64 { return float64(t.Unix()) + float64(t.Nanosecond())/1e9 }

// seconds turns a bare number into a wait in seconds, given the present as an epoch time.
func (u Unit) seconds(n, now float64) float64 {
	plausible := func(at float64) bool { return u == Guess && earliestEpoch <= at && at <= now+epochHorizon }
	switch {
	case u == EpochSeconds || plausible(n):
		return n - now
	case u == EpochMilliseconds || plausible(n/1000):
		return n/1000 - now
	case u == EpochMicroseconds || plausible(n/1e6):
		return n/1e6 - now
	case u == EpochNanoseconds || plausible(n/1e9):
		return n/1e9 - now
	case u == Milliseconds:
		return n / 1000
	case u == Minutes:
		return finite(n * 60)
	}
	return n
}

func finite(n float64) float64 { return max(-math.MaxFloat64, min(n, math.MaxFloat64)) }

// parseNumber reads a plain decimal number: no exponent, "Inf" or "NaN".
func parseNumber(text string) (n float64, ok bool) {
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
	rest := strings.TrimPrefix(strings.ToLower(text), "pt")
	if rest == "" {
		return 0, false
	}
	for rest != "" {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil || durationUnits[term[2]] == 0 {
			return 0, false
		}
		n, _ := parseNumber(term[1])
		seconds = finite(seconds + n*durationUnits[term[2]])
		rest = rest[len(term[0]):]
	}
	return seconds, true
}

// sentAt is the server's own idea of now, against which its dates are measured.
func sentAt(resp *Response, now time.Time) time.Time {
	date, err := http.ParseTime(resp.Header.Get("Date"))
	if err == nil {
		return date
	}
	return now
}

// age is the seconds for which a cache has kept the reply. Only Age shows that:
// an old Date may be a slow clock.
func age(resp *Response) float64 {
	seconds, _ := least(resp.Header.Values("Age"), parseNumber)
	return max(0, seconds)
}
