package credential

import (
	"context"
	"fmt"
	"time"
)

// Every call that a bad token fails spends a slot. So while a token is on trial,
// one call among all workers, the probe, carries it, and the others wait.

// giveWay is long enough for a call that waits in another worker to look at the store.
const giveWay = 2 * pollEvery

var errLagging = fmt.Errorf("%w: the API does not take the new token yet", ErrUnavailable)

// admit reports whether set's call may go. If not, it has waited a little, and the
// caller should get a set again. The end of ctx ends the waiting. The call becomes
// the probe only once other calls have had yield in which to do so.
func (c *tokenSource) admit(ctx context.Context, set *Credentials, yield time.Duration) (bool, error) {
	v := c.look()
	due := v.Token.NextProbe.Add(yield)
	if v.Token.NextProbe.IsZero() && yield > 0 {
		due = v.Token.Issued.Add(yield)
	}
	var err error
	switch {
	case v.Token.Access != set.access:
		return false, nil
	case !v.Token.onTrial(set.made):
		return true, nil
	case set.made.Before(due):
		err = c.awaitNews(ctx, v, due.Sub(set.made))
	default:
		err = c.claimProbe(ctx, set)
	}
	switch {
	case err == nil:
		return !set.probeUntil.IsZero(), nil
	case !c.look().Token.wasRefused():
		return true, nil // nothing speaks against the token
	case ctx.Err() != nil:
		return false, errLagging
	}
	return false, err
}

// claimProbe makes set's call the probe, unless another call was first.
func (c *tokenSource) claimProbe(ctx context.Context, set *Credentials) error {
	var until time.Time
	err := c.amend(ctx, func(s state) (state, bool) {
		until = time.Time{}
		if s.Token.Access != set.access || !s.Token.onTrial(set.made) || set.made.Before(s.Token.NextProbe) {
			return s, false
		}
		until = s.Token.retryAt(set.made)
		s.Token.NextProbe = until
		return s, true
	})
	if err == nil {
		set.probeUntil = until
	}
	return err
}

// passProbeOn undoes claimProbe. If it cannot, the claim lapses.
func (c *tokenSource) passProbeOn(ctx context.Context, set *Credentials) {
	_ = c.amendIfNeeded(ctx, func(s state) (state, bool) {
		mine := s.Token.Access == set.access && s.Token.NextProbe.Equal(set.probeUntil)
		s.Token.NextProbe = time.Time{}
		return s, mine && s.Token.onTrial(c.keeper.now())
	})
}

// awaitNews waits until the state is no longer v's, or for a short while at most.
// However many calls wait, the store is read once each pollEvery.
func (c *tokenSource) awaitNews(ctx context.Context, v view, most time.Duration) error {
	select {
	case <-v.outdated:
		return nil
	case <-time.After(min(most, pollEvery)):
	case <-ctx.Done():
	}
	if err := c.acquire(ctx); err != nil {
		return err
	}
	defer c.release()
	if time.Since(c.look().seen) < pollEvery {
		return nil
	}
	return c.see(c.keeper.notes.Value(ctx, c.seal.name))
}

// halfOf returns a context that ends when half of ctx's time has passed.
func halfOf(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return ctx, func() {}
}
