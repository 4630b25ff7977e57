package engine

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/permit"
)

// A fairQueue makes the lanes that wait for an API's shared limit take it in
// rotation. The lane at the front waits at the gate, and the rest queue behind it in
// the order they came, as senders on a full channel do.
type fairQueue chan struct{}

func (q fairQueue) isTaken() bool { return len(q) > 0 }

// fairQueues has a queue for each API, and for each endpoint with limits of its own.
type fairQueues struct {
	mu     sync.Mutex
	queues map[laneID]fairQueue
}

func (qs *fairQueues) of(request *permit.Request) fairQueue {
	id := laneID{api: request.API.Name}
	if request.Matched() {
		id.endpoint = request.Endpoint
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.queues == nil {
		qs.queues = map[laneID]fairQueue{}
	}
	if qs.queues[id] == nil {
		qs.queues[id] = make(fairQueue, 1)
	}
	return qs.queues[id]
}

// A fairQueueTicket is one lane's place at the front of a queue. The zero value has none.
type fairQueueTicket struct{ queue fairQueue }

func (t *fairQueueTicket) atFront() bool { return t.queue != nil }

func (t *fairQueueTicket) awaitFront(ctx context.Context, queue fairQueue) error {
	if t.atFront() {
		return nil
	}
	select {
	case queue <- struct{}{}:
		t.queue = queue
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *fairQueueTicket) leave() {
	if t.atFront() {
		<-t.queue
		t.queue = nil
	}
}
