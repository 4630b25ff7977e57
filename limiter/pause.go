package limiter

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// pausePrefix begins the control of a paused key; the pause's end follows, in
	// Unix microseconds on the store's clock. A control in any other form is left as
	// it is.
	pausePrefix = "v1 paused-until "
	// maxControlChanges bounds the tries while others keep changing a control.
	maxControlChanges = 16
)

var errContended = errors.New("limiter: the key's pause kept changing")

// Pause refuses the key's permits for d, in every process that shares the store.
// It never shortens a pause that is under way. The time is reckoned on the store's
// clock, so it does not depend on this machine's.
func (l *Limiter) Pause(ctx context.Context, key string, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	if l.localShare != nil {
		_ = l.localShare.Pause(ctx, key, d) // memory cannot fail
	}
	// A request for nothing tells the store's time, and the key's control.
	var current gate.Decision
	if err := l.client.Acquire(ctx, &current, key, new(gate.Request)); err != nil {
		return err
	}
	until := current.StoreTime().Add(min(d, gate.MaxPeriod))
	end, _ := pauseEnd(current.Control)
	if end >= until {
		return nil
	}

	text := pausePrefix + strconv.FormatInt(int64(until), 10)
	pause := gate.Amendment{From: current.Control, To: text, Until: until}
	for range maxControlChanges {
		control, err := l.client.Amend(ctx, key, pause)
		end, _ := pauseEnd(control)
		if err != nil || end >= until {
			return err
		}
		pause.From = control
	}
	return errContended
}

// pauseEnd reads the end of a pause from a key's control text.
func pauseEnd(control string) (end gate.Instant, ok bool) {
	text, ok := strings.CutPrefix(control, pausePrefix)
	micros, err := strconv.ParseInt(text, 10, 64)
	if !ok || err != nil {
		return 0, false
	}
	return gate.Instant(micros), true
}

// acquireWithControl is [Limiter.acquire] for a key that is, or was, paused. A pause
// only ever grows, so one that is remembered refuses without a call to the store.
func (l *Limiter) acquireWithControl(ctx context.Context, p *Permit, key string, r gate.Request, control string) error {
	for range maxControlChanges {
		end, paused := pauseEnd(control)
		wait := end.Sub(l.client.Now())
		if paused && wait > 0 {
			p.Refusal = Paused
			p.RetryAfter = wait
			return nil
		}
		if paused {
			// The pause is over. Clear it, so that the next request finds none.
			stored, err := l.client.Amend(ctx, key, gate.Amendment{From: control})
			if err != nil {
				return l.fallBack(ctx, p, key, &r, err)
			}
			control = stored
			continue
		}

		r.Control = control
		var d gate.Decision
		if err := l.client.Acquire(ctx, &d, key, &r); err != nil {
			return l.fallBack(ctx, p, key, &r, err)
		}
		if d.Verdict != gate.Stale {
			l.fillPermit(p, key, &r, &d)
			return nil
		}
		control = d.Control
	}
	return errContended
}
