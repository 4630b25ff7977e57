package engine

import (
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// A resident process holds up to laneRoom jobs in a lane, or crowdedRoom once
	// all lanes together hold crowd. The rest stay parked, so memory is bounded
	// and every key still has some in its lane.
	laneRoom    = 256
	crowdedRoom = 16
	crowd       = 2048
	// A job counts once more for each placeBytes of its message.
	placeBytes = 16 << 10
	// maxPoll is the longest between two looks at a gate whose leases are all held.
	maxPoll = 500 * time.Millisecond
)

// A lane is the tasks of this process that wait for the same gates, urgent ones
// first. Only its first asks the store, however many wait.
type lane struct {
	id laneID
	// Guarded by the engine's mutex.
	tasks  []*task
	calls  int
	served bool
	// news is signalled when a task joins or a call ends.
	news chan struct{}
}

type laneID struct{ api, key, endpoint string }

func laneOf(id schedule.ID) laneID { return laneID{id.API, id.Key, id.Endpoint} }

// room is how many more places in its lane a line may fill.
func (e *Engine) room(id schedule.ID) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	room := laneRoom
	if e.waiting >= crowd {
		room = crowdedRoom
	}
	if l := e.lanes[laneOf(id)]; l != nil {
		for _, t := range l.tasks {
			if t.record.Urgent == id.Urgent {
				room -= places(t.message.Body)
			}
		}
	}
	return max(0, room)
}

// places is how much room a job takes in a lane.
func places(message []byte) int { return 1 + len(message)/placeBytes }

// inLane counts the jobs of a line that wait in this process.
func (e *Engine) inLane(id schedule.ID) (n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := e.lanes[laneOf(id)]; l != nil {
		for _, t := range l.tasks {
			if t.record.Urgent == id.Urgent {
				n++
			}
		}
	}
	return n
}

// join puts tasks in their lanes.
func (e *Engine) join(tasks ...*task) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range tasks {
		id := laneOf(t.record.Line())
		l := e.lanes[id]
		if l == nil {
			l = &lane{id: id, news: make(chan struct{}, 1)}
			e.lanes[id] = l
		}
		l.tasks = slices.Insert(l.tasks, sort.Search(len(l.tasks), func(i int) bool { return t.before(l.tasks[i]) }), t)
		e.waiting += places(t.message.Body)
		if !l.served {
			l.served = true
			go e.serve(l)
		} else if l.tasks[0] == t || !t.booked {
			signal(l.news)
		}
	}
}

// first returns the task at the head of l, or nil, after which l is not served.
func (e *Engine) first(l *lane) (t *task, calls int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(l.tasks) > 0 {
		return l.tasks[0], l.calls
	}
	l.served = false
	e.dropIfIdle(l)
	return nil, 0
}

func (e *Engine) dropIfIdle(l *lane) {
	if !l.served && l.calls == 0 {
		delete(e.lanes, l.id)
	}
}

// leave takes out of l the tasks that pass the test.
func (e *Engine) leave(l *lane, test func(*task) bool) (left []*task) {
	e.mu.Lock()
	defer e.mu.Unlock()
	l.tasks = slices.DeleteFunc(l.tasks, func(t *task) bool {
		leaves := test(t)
		if leaves {
			left = append(left, t)
			e.waiting -= places(t.message.Body)
		}
		return leaves
	})
	return left
}

// serve gets permits for l's tasks, one after another, until none is left.
func (e *Engine) serve(l *lane) {
	var turnstile turnstile
	defer turnstile.leave()
	for t, calls := e.first(l); t != nil; t, calls = e.first(l) {
		if t.ctx.Err() != nil || !t.inTime(e.now()) {
			e.hide(e.leave(l, t.is), func(int) time.Duration { return 0 })
			continue
		}
		p, no, err := e.admitTask(t, calls, &turnstile)
		switch {
		case err != nil:
			e.setBack(err, e.leave(l, func(other *task) bool { return other.ctx == t.ctx })...)
		case p != nil:
			e.dispatch(l, t, p)
		case no.Cause == permit.PathPaused:
			e.leave(l, t.is)
			e.putOff(t, no.Until)
		case no.Cause == permit.TooCostly:
			if e.leave(l, t.is); e.bury(t, codeInvalid, no.Reason) {
				e.join(t)
			}
		default:
			e.await(l, t, calls, no)
		}
	}
}

func (t *task) is(other *task) bool { return t == other }

// admitTask gets a permit for t, which has calls in flight beside it in its lane.
func (e *Engine) admitTask(t *task, calls int, ts *turnstile) (*permit.Permit, *permit.Refusal, error) {
	base, no, err := e.askFor(t.work, t.api, t.record.Key)
	if no != nil || err != nil {
		ts.leave()
		return nil, no, err
	}
	a := t.describe(*base)
	if n := a.Own.Concurrency; n > 0 && calls >= n {
		// The leases are our own, so the store has nothing to add.
		ts.leave()
		no = e.keeper.Busy(a)
		e.refused(a, no)
		return nil, no, nil
	}
	return e.takeInRotation(t, a, ts)
}

// takeOpen asks for a permit once the process has room for another open call.
// That room is never held while waiting for anything but the store, and
// [Engine.closeCall] gives it back.
func (e *Engine) takeOpen(t *task, a *permit.Request) (*permit.Permit, *permit.Refusal, error) {
	if !e.bounds(a) {
		return e.takeFor(t.work, a)
	}
	select {
	case e.open <- struct{}{}:
	case <-t.ctx.Done():
		return nil, nil, t.ctx.Err()
	}
	p, no, err := e.takeFor(t.work, a)
	if p == nil {
		e.closeCall(a)
	}
	return p, no, err
}

func (e *Engine) bounds(a *permit.Request) bool { return e.open != nil && a.Own.Concurrency == 0 }

func (e *Engine) closeCall(a *permit.Request) {
	if e.bounds(a) {
		<-e.open
	}
}

func (e *Engine) dispatch(l *lane, t *task, p *permit.Permit) {
	e.leave(l, t.is)
	e.mu.Lock()
	l.calls++
	if len(l.tasks) == laneRoom/2 || len(l.tasks) == crowdedRoom/2 {
		signal(e.hungry)
	}
	e.mu.Unlock()

	go e.guard(t, func() {
		again := e.attempt(t, p, func() {
			e.closeCall(&p.Request)
			e.mu.Lock()
			defer e.mu.Unlock()
			l.calls--
			e.dropIfIdle(l)
			signal(l.news)
		})
		if again {
			t.booked, t.since = true, e.now()
			e.join(t)
		}
	})
}

// await sends away the tasks for which the refusal lasts too long. If there are
// none, it sleeps until it is worth asking again.
func (e *Engine) await(l *lane, head *task, calls int, no *permit.Refusal) {
	now, host := e.now(), &e.o.Host
	if left := e.leave(l, func(t *task) bool { return !host.worthWaiting(t, calls, no, now) }); len(left) > 0 {
		e.turnAway(left, no)
		return
	}
	wait := no.Until.Sub(now)
	if no.EndsOnRelease() {
		wait = min(wait, min(max(host.Poll, now.Sub(head.since)/8), maxPoll))
	}
	if !head.record.Urgent && !host.Resident {
		wait += host.Poll / 4 // other workers' urgent jobs wake first
	}
	sleep(head.ctx, max(wait, time.Millisecond), l.news)
}

// worthWaiting reports whether t should stay in a lane that has calls in flight.
func (h *Host) worthWaiting(t *task, calls int, no *permit.Refusal, now gate.Instant) bool {
	switch {
	case no.Cause == permit.OperatorPaused:
		return false
	case h.Resident:
		return no.EndsOnRelease() || no.Until.Sub(now) <= h.Sleep+time.Second
	case !t.booked, t.overdue() && (calls == 0 || !no.EndsOnRelease()):
		return false
	case no.EndsOnRelease():
		return now.Sub(t.since) < max(2*h.Sleep, no.Latency) && t.inTime(now.Add(maxPoll))
	}
	// A job that gives up its turn leaves a slot unused, which is worth a longer sleep.
	return no.Until.Sub(t.since) <= 2*h.Sleep && t.inTime(no.Until.Add(maxPoll))
}
