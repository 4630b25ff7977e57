package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file checks that a job which is ready, and has room, is called in time.
// judge_ready.go says when a job is ready, and judge_holds.go what may hold it up.

const (
	// maxIdle is how long a job that could be called may go without its call.
	maxIdle = 5 * time.Second

	// What faults leave behind takes a while to clear. On Lambda, a crashed batch and its
	// leases come back within two function timeouts, and a line may then need the pump.
	timeoutsAfterFault = 2
	pumpInterval       = time.Minute
	// latestMessage is the longest delay that a message is sent with, plus the most that a fault adds.
	latestMessage = 4 * time.Minute
	// afterDeploy is for the last invocations on the old limits, and a run of the pump.
	afterDeploy = 2 * time.Minute
)

// checkIdleness looks for spans of maxIdle throughout which a job was ready and nothing
// held it up, and in which neither it nor a job ahead of it in its line was called.
//
// Only the first job of a line need be looked at, since those behind it have every excuse
// that it has. And it need be looked at only if it stayed first for that long.
func (s judge) checkIdleness(f Findings, calls []Call) {
	lines := s.waitingLines()
	holds := newHoldFinder(s, calls, lines)
	s.judgedWaiting = 0
	for _, l := range lines {
		judgedFrom := holds.judgedFrom(l)
		// Of jobs that became ready together, whichever went first was ahead.
		slices.SortStableFunc(l.waits, func(a, b wait) int {
			return cmp.Or(a.place.Compare(b.place), a.until.Compare(b.until))
		})
		var ahead spans
		for _, w := range l.waits {
			judged := span{later(w.from, judgedFrom), w.until}
			s.judgedWaiting += judged.length()
			for _, asFirst := range ahead.outside(judged) {
				if asFirst.length() < maxIdle {
					continue
				}
				reasons := append(slices.Clip(holds.of(l)), l.callsOfUnanswered(w))
				idle, found := findIdleSpan(asFirst, reasons, holds.consumersBusy())
				if found {
					f.add(NeverIdle, "%s", describeIdleSpan(w, idle, reasons))
				}
			}
			ahead = ahead.with(w.span)
		}
	}
}

// callsOfUnanswered is about the jobs whose senders were waiting for an answer when w took its
// place. Those count as ready only from the answer, but may have been in line before w. It returns
// the instants at which their waits end, as a rule with a call.
func (l *line) callsOfUnanswered(w wait) hold {
	var calls []span
	for _, other := range l.waits {
		if other.job.at.Before(w.place) && w.place.Before(other.job.acceptedAt) {
			calls = append(calls, span{other.until, other.until.Add(time.Nanosecond)})
		}
	}
	return hold{"jobs that were sent before it", merge(calls)}
}

// findIdleSpan returns the first part of within that lasts maxIdle and meets no hold. The
// moments in which it happens that every consumer is busy do not count towards its length.
func findIdleSpan(within span, holds []hold, busy spans) (idle span, found bool) {
	for idle = within; idle.length() >= maxIdle; {
		free := idle
		for _, h := range holds {
			before, after := h.during.around(idle.from.Add(maxIdle))
			free.from = later(free.from, before.until)
			if after != (span{}) {
				free.until = earlier(free.until, after.from)
			}
		}
		switch {
		case free.from.After(idle.from):
			idle.from = free.from
		case free.length()-busy.lengthWithin(free) >= maxIdle:
			return free, true
		default:
			idle.from = free.until
		}
	}
	return span{}, false
}

func describeIdleSpan(w wait, idle span, holds []hold) string {
	var free []string
	for _, h := range holds {
		last, _ := h.during.around(idle.until)
		if last == (span{}) {
			free = append(free, h.name+": never")
		} else {
			free = append(free, h.name+": until "+formatTime(last.until))
		}
	}
	const format = "%s (api %s, key %q) was not called for %v from %s. It was ready from %s to %s. Last held up by %s"
	return fmt.Sprintf(format, w.job.ID, w.job.API, w.job.Key, idle.length().Round(time.Millisecond), formatTime(idle.from),
		formatTime(w.from), formatTime(w.until), strings.Join(free, "; "))
}

// lastUpset returns when the last fault or change of limits may have taken slots of which
// the API knows nothing, and when all else that it left behind has cleared. Both are zero
// if there was none.
func (s judge) lastUpset() (slotsLost, cleared time.Time) {
	fault := s.lastFault()
	if !fault.IsZero() {
		slotsLost = fault.Add(s.World.Config().MaxStall)
		cleared = fault.Add(timeoutsAfterFault*s.setup.Timeout + pumpInterval)
		if s.server != nil {
			// A new process has its predecessor's messages at once, and soon its leases.
			cleared = slotsLost.Add(timeoutGrace)
		}
	}

	cleared = later(cleared, earlier(s.Jobs.Stats().LastLate, fault.Add(latestMessage)))

	changed := s.lastChangeOfLimits()
	if !changed.IsZero() {
		slotsLost = later(slotsLost, changed.Add(s.setup.Timeout))
		cleared = later(cleared, changed.Add(afterDeploy))
	}
	return slotsLost, cleared
}

// lastFault is when AWS, a process or the network last failed. What the API answers is no
// fault: all that follows from it is in the records and the gates' controls.
func (s judge) lastFault() time.Time {
	last := later(s.World.LastInjected(), s.API.lastRefusal())
	last = later(last, s.ownFaultsEnd)
	for _, stats := range s.functionStats() {
		last = later(last, stats.LastDeath)
	}
	if s.server != nil {
		last = later(last, s.server.lastRestart())
	}
	return last
}

// lastChangeOfLimits is when an operator last overrode limits, or deployed to Lambda. A
// resident process is restarted for a deploy, and needs no more time than after a crash.
func (s judge) lastChangeOfLimits() (last time.Time) {
	latest := s.deploys[len(s.deploys)-1]
	if len(s.deploys) > 1 && s.server == nil {
		last = latest.at
	}
	for name := range latest.config.APIs {
		changed := s.latestOverrides(name).Changed
		if changed != 0 {
			last = later(last, changed.Time())
		}
	}
	return last
}
