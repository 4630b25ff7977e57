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

// A Resumption lifts operators' pauses and closes breakers.
type Resumption struct {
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
func (d *Direct) Pause(ctx context.Context, s Scope) (Changed, error) {
	return d.steer(s, func(api *config.API) (string, error) {
		return "", d.engine.Limits.ChangeOverrides(ctx, api.Name, func(o *jobstore.Overrides) {
			if s.Key == nil {
				o.Paused = true
			} else {
				amend(o, *s.Key, func(override *jobstore.Override) { override.Paused = true })
			}
		})
	})
}

// Resume implements [Operator]. Resuming an API resumes each of its keys.
func (d *Direct) Resume(ctx context.Context, r Resumption) (Changed, error) {
	return d.steer(r.Scope, func(api *config.API) (string, error) {
		var overrides *jobstore.Overrides
		if err := d.engine.Limits.ChangeOverrides(ctx, api.Name, func(o *jobstore.Overrides) {
			overrides = o
			if o.Paused && r.Key != nil {
				return
			}
			o.Paused = false
			for key := range o.Keys {
				if r.covers(api.Name, key) {
					amend(o, key, func(override *jobstore.Override) { override.Paused = false })
				}
			}
		}); err != nil {
			return "", err
		}
		if overrides.Paused {
			return "", refuse(ErrConflict, "all of %s is paused, so one key cannot be resumed: resume it without --key", api.Name)
		}
		note, err := d.reopen(ctx, api, overrides, r)
		return note, errors.Join(err, d.engine.Lines.WakeLines(ctx, api.Name))
	})
}

// steer acts on each API in scope. A key belongs to one API.
func (d *Direct) steer(s Scope, act func(*config.API) (note string, err error)) (Changed, error) {
	apis, err := d.all(s)
	if s.Key != nil {
		_, err = one(d.config, s)
	}
	if err != nil {
		return Changed{}, err
	}
	defer d.forgetEstimates()
	var done Changed
	for _, api := range apis {
		note, err := act(api)
		if err != nil {
			return done, err
		}
		done.Scopes = append(done.Scopes, Scope{API: api.Name, Key: s.Key})
		if note != "" {
			done.Notes = append(done.Notes, note)
		}
	}
	return done, nil
}

// amend changes one key's order, and drops an order that says nothing.
func amend(o *jobstore.Overrides, key string, change func(*jobstore.Override)) {
	override := o.Keys[key]
	change(&override)
	if override == (jobstore.Override{}) {
		delete(o.Keys, key)
	} else {
		o.Keys[key] = override
	}
}

// reopen closes the breakers of the keys that are known, and says if the API's
// own pause still stops any.
func (d *Direct) reopen(ctx context.Context, api *config.API, overrides *jobstore.Overrides, r Resumption) (note string, err error) {
	s, err := d.survey(ctx)
	if err != nil {
		return "", err
	}
	roster := s.roster(api, overrides, r.Scope)
	var throttled atomic.Pointer[time.Time]
	err = parallel.Each(len(roster), func(i int) error {
		if err := d.engine.Limits.Reopen(ctx, api, roster[i].key, r.Force); err != nil {
			return err
		}
		own, shared, err := d.standing(ctx, api, roster[i].key)
		if err != nil {
			return err
		}
		until := later(gateOf(own, now()).ThrottledUntil, gateOf(shared, now()).ThrottledUntil)
		if !until.IsZero() {
			throttled.Store(&until)
		}
		return nil
	})
	until := throttled.Load()
	if until != nil {
		note = fmt.Sprintf("%s itself asked for a pause, which lasts another %s; resume --force ends that too.", api.Name, time.Until(*until).Round(time.Second))
	}
	if s.activePartial && r.Key == nil {
		note = strings.TrimSpace(note + " Keys of " + api.Name + " that have no jobs waiting may have been missed; resume one with --key.")
	}
	return note, err
}
