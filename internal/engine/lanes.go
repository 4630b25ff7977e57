package engine

import (
	"slices"
	"sort"
	"sync"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// A resident process holds up to laneRoom jobs in a lane, or smallLaneRoom once
	// all lanes together hold manyWaiting. The rest stay parked, so memory is bounded
	// and every key still has some in its lane.
	laneRoom      = 256
	smallLaneRoom = 16
	manyWaiting   = 2048
	// A job counts once more for each placeBytes of its message.
	placeBytes = 16 << 10
)

// Lanes holds the tasks that wait for a permit in this process. A lane is the tasks
// that wait for the same gates, urgent ones first. Only its first task asks the
// store, however many wait.
type Lanes struct {
	// serve runs in a goroutine of its own for as long as a lane has tasks.
	serve func(*lane)
	// refill is signalled when a run of the pump would give a lane more to do.
	refill chan struct{}

	mu    sync.Mutex
	lanes map[laneID]*lane
	// taken counts the places that are taken in all lanes.
	taken int
}

type laneID struct{ api, key, endpoint string }

func laneOf(id schedule.ID) laneID { return laneID{api: id.API, key: id.Key, endpoint: id.Endpoint} }

type lane struct {
	id laneID
	// wake is signalled when a task joins or a call ends.
	wake chan struct{}

	// These are guarded by the mutex of Lanes.
	tasks  []*task
	calls  int
	served bool
}

func newLanes() *Lanes {
	return &Lanes{refill: make(chan struct{}, 1), lanes: map[laneID]*lane{}}
}

// roomNeeded is how much room a job takes in a lane.
func roomNeeded(message []byte) int { return 1 + len(message)/placeBytes }

// add puts tasks in their lanes.
func (ls *Lanes) add(tasks ...*task) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, t := range tasks {
		id := laneOf(t.record.Line())
		l := ls.lanes[id]
		if l == nil {
			l = &lane{id: id, wake: make(chan struct{}, 1)}
			ls.lanes[id] = l
		}
		position := sort.Search(len(l.tasks), func(i int) bool { return t.before(l.tasks[i]) })
		l.tasks = slices.Insert(l.tasks, position, t)
		ls.taken += roomNeeded(t.message.Body)

		switch {
		case !l.served:
			l.served = true
			go ls.serve(l)
		case position == 0 || !t.hasTurn:
			signal(l.wake)
		}
	}
}

// head returns l's first task, and how many calls l has in flight. If there is no
// task, l is no longer served, and the caller must return.
func (ls *Lanes) head(l *lane) (t *task, calls int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(l.tasks) > 0 {
		return l.tasks[0], l.calls
	}
	l.served = false
	ls.dropIfIdle(l)
	return nil, 0
}

// dropIfIdle is called with the mutex held.
func (ls *Lanes) dropIfIdle(l *lane) {
	if !l.served && l.calls == 0 {
		delete(ls.lanes, l.id)
	}
}

// removeIf takes the tasks that pass the test out of l. Whoever removes a task owes
// it an [admission].
func (ls *Lanes) removeIf(l *lane, test func(*task) bool) (removed []*task) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.tasks = slices.DeleteFunc(l.tasks, func(t *task) bool {
		if !test(t) {
			return false
		}
		removed = append(removed, t)
		ls.taken -= roomNeeded(t.message.Body)
		return true
	})
	return removed
}

// remove takes t out of l, unless it has been cancelled and is gone already.
func (ls *Lanes) remove(l *lane, t *task) (removed bool) {
	return len(ls.removeIf(l, func(other *task) bool { return other == t })) > 0
}

// removeJobs takes the tasks of these jobs, which are all of one API, out of their lanes.
func (ls *Lanes) removeJobs(api string, jobs map[job.Ref]bool) (removed []*task) {
	for _, l := range ls.of(api) {
		removed = append(removed, ls.removeIf(l, func(t *task) bool { return jobs[t.record.Ref] })...)
	}
	return removed
}

// startCall counts one more call in flight in l, until [Lanes.endCall].
func (ls *Lanes) startCall(l *lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.calls++
	halfEmpty := len(l.tasks) == laneRoom/2 || len(l.tasks) == smallLaneRoom/2
	if halfEmpty {
		signal(ls.refill)
	}
}

func (ls *Lanes) endCall(l *lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.calls--
	ls.dropIfIdle(l)
	signal(l.wake)
}

// reserveCall counts as one of a lane's calls in flight until release is called.
// The lane would otherwise take each of its leases again the moment it is free.
// release is nil if there is no such lane.
func (ls *Lanes) reserveCall(id schedule.ID) (release func()) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.lanes[laneOf(id)]
	if l == nil {
		return nil
	}
	l.calls++
	return func() { ls.endCall(l) }
}

// waiting counts the jobs of a line that wait in this process.
func (ls *Lanes) waiting(id schedule.ID) int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	jobs, _ := ls.measure(id)
	return jobs
}

// room is how many more places in its lane a line may fill.
func (ls *Lanes) room(id schedule.ID) int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	room := laneRoom
	if ls.taken >= manyWaiting {
		room = smallLaneRoom
	}
	_, taken := ls.measure(id)
	return max(0, room-taken)
}

// measure counts a line's jobs in its lane, and the places that they take. It is
// called with the mutex held.
func (ls *Lanes) measure(id schedule.ID) (jobs, taken int) {
	l := ls.lanes[laneOf(id)]
	if l == nil {
		return 0, 0
	}
	for _, t := range l.tasks {
		if t.record.Urgent == id.Urgent {
			jobs++
			taken += roomNeeded(t.message.Body)
		}
	}
	return jobs, taken
}

// of lists an API's lanes.
func (ls *Lanes) of(api string) []*lane {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	var found []*lane
	for id, l := range ls.lanes {
		if id.api == api {
			found = append(found, l)
		}
	}
	return found
}

// Activity returns the lines that have jobs waiting in this process, and how many
// calls each key has in flight here.
func (ls *Lanes) Activity() (lines map[schedule.ID]bool, calls map[schedule.Tenant]int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	lines = map[schedule.ID]bool{}
	calls = map[schedule.Tenant]int{}
	for id, l := range ls.lanes {
		calls[schedule.Tenant{API: id.api, Key: id.key}] += l.calls
		for _, t := range l.tasks {
			lines[t.record.Line()] = true
		}
	}
	return lines, calls
}
