package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
)

// lookAgain is the longest that a waiter goes without asking, so that it sees
// quota which another process gave back.
const lookAgain = 30 * time.Second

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
	r, err := l.request(costs)
	if err != nil {
		return Permit{}, err
	}
	return l.wait(ctx, key, &r)
}

func (l *Limiter) wait(ctx context.Context, key string, r *gate.Request) (Permit, error) {
	if err := ctx.Err(); err != nil {
		return Permit{}, err
	}
	var storeErr error
	if !l.lines.formed(key) {
		var p Permit
		err := l.try(ctx, &p, key, r)
		if mayPass(err) {
			storeErr = err
		} else if err != nil || p.Granted {
			return p, err
		}
	}

	line := l.lines.join(key)
	defer l.lines.leave(key, line)
	if storeErr != nil {
		line.outage.note(storeErr)
	}
	ahead := line.ahead.Load()
	if ahead != nil && outlasts(ctx, time.Until(ahead.until)) {
		p := Permit{Refusal: ahead.refusal, RetryAfter: time.Until(ahead.until)}
		return p, outlasted(p.Refusal, p.RetryAfter)
	}
	tooLong := line.outage.tooLongFor(ctx)
	select {
	case line.front <- struct{}{}:
		defer func() {
			line.ahead.Store(nil)
			<-line.front
		}()
	case <-ctx.Done():
		return line.outage.explain(Permit{}, ctx.Err())
	case <-tooLong.Done():
		return storeDown(), context.Cause(tooLong)
	}
	return l.poll(ctx, key, r, line)
}

// try is take for a request that may be made again. After a failure the store may
// hold r's lease, and would grant it again free of charge, so r gets a new one.
func (l *Limiter) try(ctx context.Context, p *Permit, key string, r *gate.Request) error {
	err := l.take(ctx, p, key, r)
	if p.Degraded && r.Lease != "" {
		r.Lease = newLeaseID()
	}
	return err
}

// poll asks until r is granted. It asks before it first sleeps, since a permit
// may have been released before there was a line to wake.
func (l *Limiter) poll(ctx context.Context, key string, r *gate.Request, line *line) (Permit, error) {
	tooLong := line.outage.tooLongFor(ctx)
	for {
		var p Permit
		err := l.try(ctx, &p, key, r)
		switch {
		case err == nil:
			line.outage.end()
		case mayPass(err):
			line.outage.note(err)
		case errors.Is(err, ErrStoreDown):
			return p, err
		default:
			return line.outage.explain(p, err)
		}

		sleep := min(p.RetryAfter, lookAgain)
		switch {
		case p.Granted:
			return p, nil
		case p.Refusal == Busy: // its RetryAfter is only a guess
			line.ahead.Store(nil)
		case p.Refusal == StoreDown: // and so is this one's
			line.ahead.Store(nil)
			sleep = gateclient.RetryEvery
		case outlasts(ctx, p.RetryAfter):
			return p, outlasted(p.Refusal, p.RetryAfter)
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
		case <-tooLong.Done():
			return storeDown(), context.Cause(tooLong)
		}
	}
}

// mayPass reports whether err is a failure of the store that is worth waiting out.
func mayPass(err error) bool {
	return errors.Is(err, ErrStoreDown) && !errors.Is(err, gate.ErrPermanent)
}

func outlasts(ctx context.Context, wait time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < wait
}

func outlasted(why Refusal, wait time.Duration) error {
	return fmt.Errorf("limiter: %s for another %s: %w", why, wait.Round(time.Millisecond), context.DeadlineExceeded)
}
