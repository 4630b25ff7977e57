package gate

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
	// month is the longest month, so that a sliding "month" never undercounts.
	month = 31 * day
	year  = 366 * day
)

// units lists each unit's spellings, the usual one first, longest unit first.
var units = []struct {
	length time.Duration
	names  string
}{
	{year, "year years yr y"},
	{month, "month months mo"},
	{week, "week weeks wk w"},
	{day, "day days d"},
	{time.Hour, "hour hours hr hrs h"},
	{time.Minute, "minute minutes min mins m"},
	{time.Second, "second seconds sec secs s"},
	{time.Millisecond, "millisecond milliseconds ms"},
}

var (
	// Separators must group thousands: "1,5" and "1.500" are refused, not guessed.
	ratePattern     = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(?:[,_ ]\d{3})+)(?: ?/ ?| per )(.+)$`)
	spanPattern     = regexp.MustCompile(`^(\d+(?:\.\d+)?)? ?([a-z]+) ?`)
	stripSeparators = strings.NewReplacer(",", "", "_", "", " ", "")
)

// ParseRate reads "N/UNIT" or "N/DURATION" as a sliding window: "60/minute",
// "60 per min", "5,000/day", "100/10s", in any letter case.
func ParseRate(text string) (Limit, error) {
	m := ratePattern.FindStringSubmatch(normalize(text))
	if m == nil {
		return Limit{}, fmt.Errorf("%q is not a rate: write a whole number and a period, such as 60/minute or 100/10s", text)
	}
	amount, err := strconv.ParseInt(stripSeparators.Replace(m[1]), 10, 64)
	if err != nil {
		amount = MaxAmount + 1 // too many digits; check names the bound
	}
	period, err := ParseSpan(m[2])
	if err != nil {
		return Limit{}, fmt.Errorf("rate %q: %w", text, err)
	}
	limit := Limit{Amount: amount, Period: period, Monthly: period == month && strings.Contains(m[2], "mo")}
	if err := limit.validate(); err != nil {
		return Limit{}, fmt.Errorf("rate %q: %w", text, err)
	}
	return limit, nil
}

// ParseSpan reads a length of time: "10s", "1h30m", "7 days", "minute".
func ParseSpan(text string) (time.Duration, error) {
	var total float64
	for rest := normalize(text); ; {
		m := spanPattern.FindStringSubmatch(rest)
		if m == nil || unitLength(m[2]) == 0 || (m[1] == "" && m[0] != normalize(text)) {
			return 0, fmt.Errorf("%q is not a length of time: write it like 250ms, 10s, 5m, 1h30m or 7d", text)
		}
		count := 1.0
		if m[1] != "" {
			count, _ = strconv.ParseFloat(m[1], 64) // out of range gives +Inf, refused below
		}
		total += count * float64(unitLength(m[2]))
		if total > float64(MaxPeriod) {
			return 0, fmt.Errorf("%q is longer than 10 years", text)
		}
		rest = rest[len(m[0]):]
		if rest == "" {
			return time.Duration(total).Round(time.Microsecond), nil
		}
	}
}

func normalize(text string) string {
	return strings.Join(strings.Fields(strings.ToLower(text)), " ")
}

func unitLength(name string) time.Duration {
	for _, u := range units {
		if strings.Contains(" "+u.names+" ", " "+name+" ") {
			return u.length
		}
	}
	return 0
}

func (l *Limit) periodName() string {
	for _, u := range units {
		if l.Period == u.length && (u.length != month || l.Monthly) {
			name, _, _ := strings.Cut(u.names, " ")
			return name
		}
	}
	for i, length := range []time.Duration{day, time.Hour, time.Minute, time.Second} {
		if l.Period%length == 0 {
			return fmt.Sprintf("%d%c", l.Period/length, "dhms"[i])
		}
	}
	return strconv.FormatFloat(float64(l.Period)/float64(time.Millisecond), 'f', -1, 64) + "ms"
}
