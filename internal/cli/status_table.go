package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/admin"
)

// stateOK is the STATE of a key whose calls nothing stops.
const stateOK = "ok"

// printStatus prints a row for each key. An API gets a row for all its keys together
// if that adds anything.
func printStatus(p *printer, status admin.Status) {
	now := status.At
	p.row("API", "KEY", "USED", "IN FLIGHT", "BACKLOG", "FINISH", "STATE")
	for _, api := range status.APIs {
		for _, key := range api.Keys {
			p.row(
				api.Name,
				cmp.Or(key.Key, "(none)"),
				usedCell(key.Gate),
				inFlightCell(key),
				backlogCell(key.Outlook),
				finishCell(key.Outlook, now),
				stateCell(key, now),
			)
		}

		state := stateCell(admin.KeyStatus{Paused: api.Paused, Gate: api.Shared}, now)
		sharedGateStopped := state != stateOK && !api.Paused
		if len(api.Keys) > 1 || len(api.Shared.Limits) > 0 || sharedGateStopped {
			p.row(
				api.Name,
				"(all keys)",
				usedCell(api.Shared),
				"",
				backlogCell(api.Outlook),
				finishCell(api.Outlook, now),
				state,
			)
		}
	}

	p.linef("")
	p.linef("Queue: %s. DLQ: %s.", count(status.Queue, "message"), count(status.Dead, "dead job"))
	if status.Dead > 0 {
		p.linef("See why with 'sluice dlq list'.")
	}
	p.lines(status.Notes)
}

func usedCell(gate admin.Gate) string {
	var parts []string
	for _, use := range gate.Limits {
		part := fmt.Sprintf("%d of %s", use.Used, use.Limit)
		if use.ProviderLeft != nil {
			part += fmt.Sprintf(" (the API says %d left)", *use.ProviderLeft)
		}
		parts = append(parts, part)
	}
	text := cmp.Or(strings.Join(parts, ", "), "-")
	if gate.Overridden {
		text += " (overridden)"
	}
	return text
}

func inFlightCell(key admin.KeyStatus) string {
	if key.Concurrency > 0 {
		return fmt.Sprintf("%d of %d", key.InFlight, key.Concurrency)
	}
	return strconv.Itoa(key.InFlight)
}

func backlogCell(outlook admin.Outlook) string {
	text := atLeast(outlook.Backlog, outlook.Partial)
	if outlook.Scheduled > 0 {
		text += " + " + atLeast(outlook.Scheduled, outlook.ScheduledPartial) + " scheduled"
	}
	return text
}

// atLeast gives a count, and says so if it may be only a part.
func atLeast(n int, partial bool) string {
	if partial {
		return "at least " + strconv.Itoa(n)
	}
	return strconv.Itoa(n)
}

func finishCell(outlook admin.Outlook, now time.Time) string {
	if outlook.Finish.IsZero() {
		return "-"
	}
	return formatTime(outlook.Finish, now)
}

// stateCell lists all that has stopped a key or, if nothing has, the limit that it waits for.
func stateCell(key admin.KeyStatus, now time.Time) string {
	var stops []string
	if key.Paused {
		stops = append(stops, "paused by an operator")
	}
	if key.Breaker != nil {
		until := "a call succeeds"
		if key.Breaker.Until.After(now) {
			until = formatTime(key.Breaker.Until, now)
		}
		stops = append(stops, fmt.Sprintf("breaker open until %s: %s", until, truncate(key.Breaker.Cause, reasonWidth)))
	}
	if !key.ThrottledUntil.IsZero() {
		stops = append(stops, "paused by the API until "+formatTime(key.ThrottledUntil, now))
	}

	switch {
	case len(stops) > 0:
		return strings.Join(stops, "; ")
	case key.Waiting == "":
		return stateOK
	case key.WaitingUntil.IsZero():
		return "waiting for " + key.Waiting
	}
	return fmt.Sprintf("waiting for %s until %s", key.Waiting, formatTime(key.WaitingUntil, now))
}
