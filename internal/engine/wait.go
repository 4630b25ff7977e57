package engine

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
)

// This file decides where a job waits for the limits, and is pure. There are three places:
//
//   - in a lane of this process, from which it goes the moment there is room;
//   - hidden in the queue, which costs another delivery, and from which nothing can fetch it early;
//   - parked in the job store, which costs two writes however long it waits.

const (
	// maxSleep is how near its start must be for a job to be brought into a lane.
	maxSleep = 2 * time.Second
	// usualStay is how long a consumer works for one line before it lets others have a
	// go, and shortStay the same when messages are waiting for consumers.
	usualStay = 3 * time.Second
	shortStay = time.Second
	// overstay lets a job wait a little longer than was planned, since moving it costs more.
	overstay = time.Second
	// maxQueueing is the longest that a ready message waits while consumers keep up.
	maxQueueing = time.Second

	// maxPoll is the longest between two looks at a gate whose leases are all taken.
	maxPoll = 250 * time.Millisecond
	// lookAgain is the time between two turns of a line while a call that is in flight
	// elsewhere may make room for it at any moment.
	lookAgain = 2 * time.Second
	// settleTime is how long after a refusal one more look is taken. By then other workers have
	// refunded the slots that they had taken and did not use, and whoever resumed the key just
	// as its line was opened has done so.
	settleTime = 3 * time.Second
)

// stayFor is how long to work on a message that waited so long for a consumer.
func stayFor(queued time.Duration) time.Duration {
	if queued > maxQueueing {
		return shortStay
	}
	return usualStay
}

// staysInLane reports whether t should wait out a refusal in its lane, which has that
// many calls in flight.
func (h *Host) staysInLane(t *task, calls int, refusal *permit.Refusal, now gate.Instant) bool {
	longWait := !refusal.EndsOnRelease() && refusal.Until.Sub(now) > maxSleep+overstay
	if longWait || refusal.Cause == permit.OperatorPaused {
		return false
	}
	if h.WaitsForFree {
		return true
	}

	leaveAt := t.since.Add(stayFor(t.message.Waited))
	if !t.queueIsBehind() {
		leaveAt = leaveAt.Add(overstay)
	}
	if !refusal.EndsOnRelease() {
		// The queue keeps a message back for less than it costs to sleep, but only by the second.
		worthHiding := t.parked == nil && refusal.Until.Sub(now) > h.DelayStep+maxPoll
		return !worthHiding && refusal.Until <= leaveAt && t.canStartAt(refusal.Until.Add(maxPoll))
	}
	switch {
	case calls > 0:
		leaveAt = leaveAt.Add(refusal.Latency) // the consumer must stay for those anyway
	case t.queueIsBehind():
		leaveAt = t.since.Add(maxPoll)
	}
	return now < leaveAt && t.canStartAt(now.Add(maxPoll))
}

// pollAfter is how long a lane sleeps while other workers hold every lease, since no signal
// comes when their calls end. It is a small part of a call, and of the time waited so far.
func (h *Host) pollAfter(refusal *permit.Refusal, waited time.Duration) time.Duration {
	return min(max(h.Poll, refusal.Latency/32, waited/64), maxPoll)
}

// mayHide reports whether tasks of one line may wait out a refusal hidden in the queue. That
// is for the first batch to be refused, if the wait is short and cannot turn out shorter.
func (h *Host) mayHide(line *jobstore.Line, tasks []*task, refusal *permit.Refusal, now gate.Instant) bool {
	first := tasks[0]
	fixedEnd := refusal.Cause == permit.Paused || (refusal.Cause == permit.LimitFull && first.costs == nil)
	wait := refusal.Until.Sub(now)
	if !fixedEnd || wait < time.Second || wait > h.Horizon || line.Parked() {
		return false
	}
	if line.HiddenUntil > now && !first.hasTurn {
		return false
	}
	for _, t := range tasks {
		// Other jobs make way for an urgent one only if they find it parked.
		if t.parked != nil || t.record.Urgent || t.message.Receives >= maxReceives {
			return false
		}
	}
	return true
}

// hideUntil is when tasks that are hidden for a refusal come back. The first time that is soon,
// as in [nextLook].
func hideUntil(first *task, refusal *permit.Refusal, now gate.Instant) gate.Instant {
	if refusal.Cause == permit.LimitFull && first.message.Receives == 1 {
		return min(refusal.Until, now.Add(settleTime))
	}
	return refusal.Until
}

// nextLook is when a line whose first job has met a refusal should be served again. That is
// before the refusal ends if something may yet end it sooner. since is when that job was
// first refused.
func nextLook(request *permit.Request, refusal *permit.Refusal, since, now gate.Instant) gate.Instant {
	// A reply may state a lower cost than was declared. Calls that began after the first
	// refusal give back no more than they took.
	costMayFall := request.Costs != nil && request.API.StatesCosts() && now < since.Add(request.MaxDuration)
	switch {
	case refusal.EndsOnRelease():
		return min(refusal.Until, now.Add(lookAgain))
	case now == since || (costMayFall && refusal.Cause == permit.LimitFull):
		return min(refusal.Until, now.Add(settleTime))
	}
	return refusal.Until
}

// nextLookAtRotation is [nextLook] for a rotation. The last slot may be taken for only a moment, by
// a call that its key's gate then refuses. A waiting line gets it after two turns, the rotation's
// and its own, so where the stores are remote settleTime would be too long for the first look.
// With local stores turns take no time, and an earlier look would only miss the later refunds.
func (h *Host) nextLookAtRotation(request *permit.Request, refusal *permit.Refusal, since, now gate.Instant) gate.Instant {
	next := nextLook(request, refusal, since, now)
	if !h.LocalStores && refusal.Cause == permit.LimitFull && now.Sub(since) < lookAgain {
		return min(next, now.Add(lookAgain))
	}
	return next
}

// arrange sets when the pump next looks at a line, given its turn. It reports whether the
// turn's message must be sent now, and marks it as sent. A line whose turns are near stays
// due, which saves writing to the index.
func (h *Host) arrange(line *jobstore.Line, now gate.Instant) (send bool) {
	turn := &line.Turn
	if turn.ID == 0 {
		return false
	}
	if line.Wake == 0 {
		line.Wake = now
	}
	if turn.Sent || turn.InRotation {
		return false
	}

	sendAt := turn.At.Add(-h.Horizon)
	if sendAt > now {
		line.Wake = sendAt
		return false
	}
	line.Wake = min(line.Wake, now)
	turn.Sent = true
	return true
}
