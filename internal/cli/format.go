package cli

import (
	"fmt"
	"time"
)

// count gives "1 job" or "2 jobs".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// truncate shortens text to a number of characters, of which the last is an ellipsis.
func truncate(text string, width int) string {
	runes := []rune(text)
	if len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}

// formatDuration gives a length of time to two units: "4.2s", "12m30s", "3d4h".
func formatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	d = max(d, 0)
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < day:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

// formatTime gives a time in the user's zone, and how far it is from now. The date
// is left out if it is today's.
func formatTime(t, now time.Time) string {
	layout := time.TimeOnly
	if t.Local().Format(time.DateOnly) != now.Local().Format(time.DateOnly) {
		layout = "2006-01-02 15:04"
	}
	local := t.Local().Format(layout)
	if t.Before(now) {
		return fmt.Sprintf("%s (%s ago)", local, formatDuration(now.Sub(t)))
	}
	return fmt.Sprintf("%s (in %s)", local, formatDuration(t.Sub(now)))
}
