package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
)

// A ResumeRequest lifts operators' pauses and closes breakers.
type ResumeRequest struct {
	Scope
	// Force also ends the pauses that the API asked for.
	Force bool `json:"force,omitempty"`
}

// Changed says what was paused or resumed, and what is still in the way.
type Changed struct {
	Scopes []Scope  `json:"scopes"`
	Notes  []string `json:"notes,omitempty"`
}

// Pause implements [Operator].
func (d *Direct) Pause(ctx context.Context, scope Scope) (Changed, error) {
	return d.changeEachAPI(scope, func(api *config.API) (caveat string, err error) {
		return "", d.engine.Limits.ChangeOverrides(ctx, api.Name, func(overrides *jobstore.Overrides) {
			if scope.Key == nil {
				overrides.Paused = true
			} else {
				changeKey(overrides, *scope.Key, func(override *jobstore.Override) { override.Paused = true })
			}
		})
	})
}

// Resume implements [Operator]. Resuming an API resumes each of its keys.
func (d *Direct) Resume(ctx context.Context, r ResumeRequest) (Changed, error) {
	return d.changeEachAPI(r.Scope, func(api *config.API) (caveat string, err error) {
		return d.resumeAPI(ctx, api, r)
	})
}

// changeEachAPI calls change for each API in scope, and gathers its caveats.
func (d *Direct) changeEachAPI(scope Scope, change func(*config.API) (caveat string, err error)) (Changed, error) {
	apis, err := d.apisIn(scope)
	if scope.Key != nil {
		// A key belongs to one API, so the scope must leave no doubt which.
		_, err = findAPI(d.config, scope)
	}
	if err != nil {
		return Changed{}, err
	}

	defer d.forgetEstimates()
	var changed Changed
	for _, api := range apis {
		caveat, err := change(api)
		if err != nil {
			return changed, err
		}
		changed.Scopes = append(changed.Scopes, Scope{API: api.Name, Key: scope.Key})
		if caveat != "" {
			changed.Notes = append(changed.Notes, caveat)
		}
	}
	return changed, nil
}

func (d *Direct) resumeAPI(ctx context.Context, api *config.API, r ResumeRequest) (caveat string, err error) {
	var after *jobstore.Overrides
	err = d.engine.Limits.ChangeOverrides(ctx, api.Name, func(overrides *jobstore.Overrides) {
		after = overrides
		if overrides.Paused && r.Key != nil {
			return // this is refused below
		}
		overrides.Paused = false
		for key := range overrides.Keys {
			if r.covers(api.Name, key) {
				changeKey(overrides, key, func(override *jobstore.Override) { override.Paused = false })
			}
		}
	})
	if err != nil {
		return "", err
	}
	if after.Paused {
		return "", refuse(ErrConflict,
			"all of %s is paused, so one key cannot be resumed: resume it without --key", api.Name)
	}

	caveat, breakerErr := d.closeBreakers(ctx, api, after, r)
	wakeErr := d.engine.Lines.WakeLines(ctx, api.Name)
	return caveat, errors.Join(breakerErr, wakeErr)
}

// closeBreakers closes the breakers of the keys that are known. The caveat says if a
// pause that the API asked for still stops any of them, or if keys may have been missed.
func (d *Direct) closeBreakers(
	ctx context.Context, api *config.API, overrides *jobstore.Overrides, r ResumeRequest,
) (caveat string, err error) {
	activity, err := d.readActivity(ctx)
	if err != nil {
		return "", err
	}
	keys := activity.activeKeys(api, overrides, r.Scope)
	var throttledUntil atomic.Pointer[time.Time]
	err = parallel.Each(len(keys), func(i int) error {
		key := keys[i].key
		if err := d.engine.Limits.Reopen(ctx, api, key, r.Force); err != nil {
			return err
		}
		own, shared, err := d.usageOfKey(ctx, api, key)
		if err != nil {
			return err
		}
		until := later(gateOf(own, now()).ThrottledUntil, gateOf(shared, now()).ThrottledUntil)
		if !until.IsZero() {
			throttledUntil.Store(&until)
		}
		return nil
	})

	var caveats []string
	until := throttledUntil.Load()
	if until != nil {
		caveats = append(caveats, fmt.Sprintf(
			"%s itself asked for a pause, which lasts another %s; resume --force ends that too.",
			api.Name, time.Until(*until).Round(time.Second)))
	}
	if activity.recentPartial && r.Key == nil {
		caveats = append(caveats, fmt.Sprintf(
			"Keys of %s that have no jobs waiting may have been missed; resume one with --key.", api.Name))
	}
	return strings.Join(caveats, " "), err
}
