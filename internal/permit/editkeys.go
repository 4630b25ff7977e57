package permit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit/control"
)

// addKeyCalls adds up what the API's keys have spent.
func (k *Manager) addKeyCalls(ctx context.Context, a *Request, calls *control.KeyCalls, m *memo) error {
	var dropped []gate.Limit
	if k.LimitsVersion != 0 { // a guest keeps the stored limits of the keys
		dropped = m.DroppedByKeys(a.API.PerKey.Limits)
	}
	// If the keys lose a limit, and no guest has come between, this is surely an edit.
	if len(dropped) == 0 || m.LimitsVersion == 0 {
		calls.InFlightCost(m.Known())
	}
	keys, err := k.listKeys(ctx, a)
	switch {
	case err == nil:
	case !errors.Is(err, gate.ErrUnlisted):
		return err
	case calls.AddUnknown(dropped):
		k.Log.Warn("a limit that moved to all keys starts used up, since it cannot count the calls of every key", "api", a.API.Name, "cause", err)
	case calls.AreSure() || m.IsNew() || (k.LimitsVersion != 0 && m.LimitsVersion == 0):
		k.Log.Warn("if a limit on all keys is new, it counts no earlier calls of idle keys", "api", a.API.Name, "cause", err)
	}
	return k.eachKeyGate(ctx, a, keys, calls.Add)
}

// narrowToStoredKeys is for an edit at an upgrade, when the configuration does not
// say which limits the keys had.
func (k *Manager) narrowToStoredKeys(ctx context.Context, a *Request, u *control.Untallied) error {
	keys, err := k.listKeys(ctx, a)
	if err != nil && !errors.Is(err, gate.ErrUnlisted) {
		return err
	}
	found := false
	err = k.eachKeyGate(ctx, a, keys, func(key control.Gate) {
		found = true
		u.Narrow(key.Control.Terms.Limits)
	})
	if !found {
		u.Narrow(nil)
	}
	return err
}

// listKeys lists the API's keys that may have a gate. With an error that matches
// [gate.ErrUnlisted], it lists those that are known to have work.
func (k *Manager) listKeys(ctx context.Context, a *Request) ([]string, error) {
	keys := []string{"", a.Key}
	if k.BusyKeys != nil {
		busy, err := k.BusyKeys(ctx, a.API.Name)
		if err != nil {
			return nil, fmt.Errorf("listing the keys that have jobs waiting: %w", err)
		}
		keys = append(keys, busy...)
	}
	prefix := keyGateName(a.API, "")
	names, err := gate.Names(ctx, k.Store, prefix)
	if err != nil {
		err = fmt.Errorf("listing the keys whose spending a new limit must count: %w", err)
	}
	for _, name := range names {
		keys = append(keys, strings.TrimPrefix(name, prefix))
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// eachKeyGate reads the keys' gates side by side, and visits one at a time.
func (k *Manager) eachKeyGate(ctx context.Context, a *Request, keys []string, visit func(control.Gate)) error {
	var visiting sync.Mutex
	return parallel.Each(len(keys), func(i int) error {
		state, err := k.Store.Load(ctx, keyGateName(a.API, keys[i]), k.now())
		if err != nil || state.Control == "" {
			return err
		}
		c, err := control.Decode(state.Control)
		if err != nil {
			return err
		}
		visiting.Lock()
		defer visiting.Unlock()
		visit(control.Gate{Control: c, State: &state})
		return nil
	})
}
