package engine

import "github.com/sluice/sluice/internal/permit"

// A turnstile makes the lanes that wait for an API's shared limit take it in
// rotation. The lane that holds it waits at the gate, and the rest queue for it
// in the order they came. The zero turnstile is not held.
type turnstile struct{ held chan struct{} }

func (ts *turnstile) leave() {
	if ts.held != nil {
		<-ts.held
		ts.held = nil
	}
}

// takeInRotation asks for a permit, queueing first if other keys are waiting for
// the API's gate. If that gate refuses, the lane keeps its place at the front.
func (e *Engine) takeInRotation(t *task, a *permit.Request, ts *turnstile) (*permit.Permit, *permit.Refusal, error) {
	if len(a.Shared.Limits) == 0 || a.Urgent {
		ts.leave()
		return e.takeOpen(t, a)
	}
	id := laneID{api: a.API.Name}
	if a.Matched() {
		id.endpoint = a.Endpoint
	}
	e.mu.Lock()
	if e.turnstiles[id] == nil {
		e.turnstiles[id] = make(chan struct{}, 1)
	}
	queue := e.turnstiles[id]
	e.mu.Unlock()

	for contended := len(queue) > 0; ; contended = true {
		if contended && ts.held == nil {
			select {
			case queue <- struct{}{}:
				ts.held = queue
			case <-t.ctx.Done():
				return nil, nil, t.ctx.Err()
			}
		}
		p, no, err := e.takeOpen(t, a)
		if no == nil || !no.Shared || no.Cause != permit.LimitFull {
			ts.leave()
			return p, no, err
		}
		if ts.held != nil {
			return nil, no, nil
		}
	}
}
