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
	match := ratePattern.FindStringSubmatch(normalize(text))
	if match == nil {
		return Limit{}, fmt.Errorf(
			"%q is not a rate: write a whole number and a period, such as 60/minute or 100/10s", text)
	}
	digits := stripSeparators.Replace(match[1])
	span := match[2]

	amount, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		amount = MaxAmount + 1 // there are too many digits, and validate will name the bound
	}
	period, err := ParseSpan(span)
	if err != nil {
		return Limit{}, fmt.Errorf("rate %q: %w", text, err)
	}
	limit := Limit{Amount: amount, Period: period, Monthly: period == month && strings.Contains(span, "mo")}
	if err := limit.validate(); err != nil {
		return Limit{}, fmt.Errorf("rate %q: %w", text, err)
	}
	return limit, nil
}

// ParseSpan reads a length of time: "10s", "1h30m", "7 days", "minute".
// [time.ParseDuration] will not do, since it knows neither days nor words.
func ParseSpan(text string) (time.Duration, error) {
	whole := normalize(text)
	rest := whole
	var total float64
	for {
		match := spanPattern.FindStringSubmatch(rest)
		if match == nil {
			return 0, notASpan(text)
		}
		term := match[0]
		number := match[1]
		unit := unitLength(match[2])
		// A unit needs a number, unless it is the whole text.
		if unit == 0 || (number == "" && term != whole) {
			return 0, notASpan(text)
		}

		count := 1.0
		if number != "" {
			count, _ = strconv.ParseFloat(number, 64) // out of range gives +Inf, refused below
		}
		total += count * float64(unit)
		if total > float64(MaxPeriod) {
			return 0, fmt.Errorf("%q is longer than 10 years", text)
		}
		rest = rest[len(term):]
		if rest == "" {
			return time.Duration(total).Round(time.Microsecond), nil
		}
	}
}

func notASpan(text string) error {
	return fmt.Errorf("%q is not a length of time: write it like 250ms, 10s, 5m, 1h30m or 7d", text)
}

// normalize puts text in lower case, with one space between its words.
func normalize(text string) string {
	return strings.Join(strings.Fields(strings.ToLower(text)), " ")
}

// unitLength returns zero for a name that is no unit.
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
