package sqsmodel

import (
	"context"
	"time"

	"github.com/google/btree"
)

const treeDegree = 16 // wide enough to be shallow, narrow enough for cheap inserts

type state int

const (
	delayed state = iota
	visible
	inFlight
	stateCount
)

// message is one stored copy of a message. A duplicate is a second copy.
type message struct {
	content
	id     string
	serial uint64 // of this copy, within the queue
	state  state

	sent, visibleAt             time.Time
	firstReceived, lastReceived time.Time
	receives                    int
	source                      *Queue // where a dead letter came from
}

func visibleSooner(a, b *message) bool {
	return a.visibleAt.Before(b.visibleAt) || (a.visibleAt.Equal(b.visibleAt) && a.serial < b.serial)
}

func sentSooner(a, b *message) bool {
	return a.sent.Before(b.sent) || (a.sent.Equal(b.sent) && a.serial < b.serial)
}

// Queue is one queue, as the simulation sees it.
type Queue struct {
	service *Service
	cfg     QueueConfig

	now     time.Time
	serial  uint64
	copies  map[uint64]*message
	byAge   *btree.BTreeG[*message]
	hidden  *btree.BTreeG[*message] // delayed or in flight
	order   fairOrder
	count   [stateCount]int
	changed chan struct{} // closed at the next change; nil while nobody waits
	stats   Stats
}

func newQueue(s *Service, cfg QueueConfig) *Queue {
	return &Queue{
		service: s,
		cfg:     cfg,
		copies:  map[uint64]*message{},
		byAge:   btree.NewG(treeDegree, sentSooner),
		hidden:  btree.NewG(treeDegree, visibleSooner),
		order:   newFairOrder(cfg.NoisyAt),
		stats:   Stats{Requests: map[string]int{}},
	}
}

// lock acquires the service's mutex and brings the queue up to the present.
func (q *Queue) lock() {
	q.service.mu.Lock()
	q.now = time.Now()
	for {
		oldest, ok := q.byAge.Min()
		if !ok || q.now.Sub(oldest.sent) < q.cfg.Retention {
			break
		}
		q.remove(oldest)
		q.stats.Expired++
	}
	for {
		next, ok := q.hidden.Min()
		if !ok || next.visibleAt.After(q.now) {
			break
		}
		q.move(next, visible, next.visibleAt)
	}
}

func (q *Queue) unlock() { q.service.mu.Unlock() }

// add stores a copy of m, hidden until the given time.
func (q *Queue) add(m message, visibleAt time.Time) {
	q.serial++
	m.serial = q.serial
	q.copies[m.serial] = &m
	q.byAge.ReplaceOrInsert(&m)
	q.enter(&m, delayed, visibleAt)
}

func (q *Queue) remove(m *message) {
	q.leave(m)
	q.byAge.Delete(m)
	delete(q.copies, m.serial)
}

func (q *Queue) move(m *message, to state, visibleAt time.Time) {
	q.leave(m)
	q.enter(m, to, visibleAt)
}

func (q *Queue) enter(m *message, s state, visibleAt time.Time) {
	m.state = s
	m.visibleAt = visibleAt
	q.count[s]++
	q.stats.PeakInFlight = max(q.stats.PeakInFlight, q.count[inFlight])
	if s != visible {
		q.hidden.ReplaceOrInsert(m)
	}
	q.order.track(m, +1)
	q.signal()
}

func (q *Queue) leave(m *message) {
	q.count[m.state]--
	if m.state != visible {
		q.hidden.Delete(m)
	}
	q.order.track(m, -1)
	if q.count[visible] > 0 { // there may be room in flight again
		q.signal()
	}
}

func (q *Queue) signal() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

func (q *Queue) receivable() bool {
	return q.count[visible] > 0 && q.count[inFlight] < maxInFlight
}

// receiveNext puts the next message in flight until the given time, or returns nil.
func (q *Queue) receiveNext(until time.Time) *message {
	for q.receivable() {
		m := q.order.next()
		if q.cfg.DeadLetters != nil && m.receives >= q.cfg.MaxReceiveCount {
			q.remove(m)
			m.source = q
			q.cfg.DeadLetters.add(*m, q.now)
			q.stats.DeadLettered++
			continue
		}
		m.receives++
		if m.receives == 1 {
			m.firstReceived = q.now
		}
		m.lastReceived = q.now
		q.move(m, inFlight, until)
		q.stats.Received++
		return m
	}
	return nil
}

// Await blocks until a message can be received, and reports false if ctx ends
// first. It costs no requests, and no CPU while it waits.
func (q *Queue) Await(ctx context.Context) (receivable bool) {
	for ctx.Err() == nil {
		changed, due := q.watch()
		if changed == nil {
			return true
		}
		select {
		case <-changed:
		case <-due:
		case <-ctx.Done():
		}
	}
	return false
}

// watch returns what to wait for, or nothing if a message can be received now.
func (q *Queue) watch() (changed <-chan struct{}, due <-chan time.Time) {
	q.lock()
	defer q.unlock()
	if q.receivable() {
		return nil, nil
	}
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	if m, ok := q.hidden.Min(); ok {
		oldest, _ := q.byAge.Min()
		untilExpiry := q.cfg.Retention - q.now.Sub(oldest.sent)
		due = time.After(min(m.visibleAt.Sub(q.now), untilExpiry))
	}
	return q.changed, due
}
