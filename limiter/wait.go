package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
)

// maxPollInterval is the longest that a waiter goes without asking, so that it sees
// quota which another process gave back.
const maxPollInterval = 30 * time.Second

// Wait is [Limiter.Allow] that waits out refusals: with no error, the permit is
// granted. A key's waiters in one Limiter are served in order, and only the first
// asks the store. If the wait would outlast ctx's deadline, Wait returns at once
// with the refusal and an error that wraps [context.DeadlineExceeded].
//
// Under [FailClosed] it also waits for a store that is down: until ctx's deadline
// or, if there is none, until the key's waiters have been held up for a minute. Its
// error then wraps [ErrStoreDown]. It returns such an error at once if waiting
// cannot help, as with a wrong password or a missing table.
func (l *Limiter) Wait(ctx context.Context, key string, costs ...Cost) (Permit, error) {
	r, err := l.newRequest(costs)
	if err != nil {
		return Permit{}, err
	}
	return l.wait(ctx, key, &r)
}

func (l *Limiter) wait(ctx context.Context, key string, r *gate.Request) (Permit, error) {
	if err := ctx.Err(); err != nil {
		return Permit{}, err
	}

	// With no one else waiting, ask at once.
	var storeErr error
	if !l.lines.hasWaiters(key) {
		var p Permit
		err := l.tryAcquire(ctx, &p, key, r)
		if isTransient(err) {
			storeErr = err
		} else if err != nil || p.Granted {
			return p, err
		}
	}

	line := l.lines.join(key)
	defer l.lines.leave(key, line)
	if storeErr != nil {
		line.outage.recordFailure(storeErr)
	}
	ahead := line.ahead.Load()
	if ahead != nil && exceedsDeadline(ctx, time.Until(ahead.until)) {
		p := Permit{Refusal: ahead.refusal, RetryAfter: time.Until(ahead.until)}
		return p, deadlineError(p.Refusal, p.RetryAfter)
	}

	// Wait to be first in line.
	giveUp := line.outage.giveUpContext(ctx)
	select {
	case line.front <- struct{}{}:
		defer func() {
			line.ahead.Store(nil)
			<-line.front
		}()
	case <-ctx.Done():
		return line.outage.explain(Permit{}, ctx.Err())
	case <-giveUp.Done():
		return storeDown(), context.Cause(giveUp)
	}
	return l.poll(ctx, key, r, line)
}

// waitWithoutLease waits for the rate limits alone, for a caller that holds a
// lease. It must not join the line, whose first waiter may be waiting for that lease.
func (l *Limiter) waitWithoutLease(ctx context.Context, key string, costs []Cost) error {
	r, err := l.newRequest(costs)
	if err != nil {
		return err
	}
	r.Lease = ""
	r.Concurrency = 0
	_, err = l.poll(ctx, key, &r, newLine())
	return err
}

// tryAcquire is [Limiter.acquire] for a request that may be repeated. After a failure the
// store may hold r's lease, and would grant it again free of charge, so r gets a new one.
func (l *Limiter) tryAcquire(ctx context.Context, p *Permit, key string, r *gate.Request) error {
	err := l.acquire(ctx, p, key, r)
	if p.Degraded && r.Lease != "" {
		r.Lease = newLeaseID()
	}
	return err
}

// poll asks until r is granted. It asks before it first sleeps, since a permit
// may have been released before there was a line to wake.
func (l *Limiter) poll(ctx context.Context, key string, r *gate.Request, line *line) (Permit, error) {
	giveUp := line.outage.giveUpContext(ctx)
	for {
		var p Permit
		err := l.tryAcquire(ctx, &p, key, r)
		switch {
		case err == nil:
			line.outage.recordSuccess()
		case isTransient(err):
			line.outage.recordFailure(err)
		case errors.Is(err, ErrStoreDown):
			return p, err
		default:
			return line.outage.explain(p, err)
		}

		sleep := min(p.RetryAfter, maxPollInterval)
		switch {
		case p.Granted:
			return p, nil
		case p.Refusal == Busy: // RetryAfter is only a guess
			line.ahead.Store(nil)
		case p.Refusal == StoreDown: // RetryAfter is only a guess
			line.ahead.Store(nil)
			sleep = gateclient.RetryEvery
		case exceedsDeadline(ctx, p.RetryAfter):
			return p, deadlineError(p.Refusal, p.RetryAfter)
		default:
			line.ahead.Store(&delay{p.Refusal, time.Now().Add(p.RetryAfter)})
		}
		if p.Degraded {
			sleep = min(sleep, gateclient.ProbeEvery) // the store may be back, with more than the share
		}
		select {
		case <-time.After(sleep):
		case <-line.freed:
		case <-ctx.Done():
			return line.outage.explain(p, ctx.Err())
		case <-giveUp.Done():
			return storeDown(), context.Cause(giveUp)
		}
	}
}

// isTransient reports whether err is a failure of the store that is worth waiting out.
func isTransient(err error) bool {
	return errors.Is(err, ErrStoreDown) && !errors.Is(err, gate.ErrPermanent)
}

func exceedsDeadline(ctx context.Context, wait time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < wait
}

func deadlineError(why Refusal, wait time.Duration) error {
	return fmt.Errorf("limiter: %s for another %s: %w", why, wait.Round(time.Millisecond), context.DeadlineExceeded)
}
