package permit

import (
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// A gateRef names one of the two gates that a call passes, and holds the terms that this
// worker has for it. The stored terms differ during a deploy, or if processes with
// different configurations share a store. The methods say which terms then count.
type gateRef struct {
	name string
	// shared says that this is the API's gate, and not a key's.
	shared        bool
	terms         control.Terms
	limitsVersion gate.Instant
	// sureAt is set if the worker is a follower only until then; see [standing].
	sureAt gate.Instant
	// deployed is that of the worker's [standing].
	deployed bool
	// tallies is set only for a key's gate.
	tallies control.Terms
	// delay is the [gate.Request.Delay] of the call that is asking, if there is one.
	delay time.Duration
}

// gateRefs returns the key's gate and the API's for a call.
func (o *Options) gateRefs(req *Request) (own, shared gateRef) {
	shared = o.sharedGateRef(req)
	own = gateRef{
		name:     keyGateName(req.API, req.Key),
		terms:    req.Own,
		deployed: shared.deployed,
		tallies:  control.TalliesFor(req.Own.Limits, req.Shared.Limits),
	}
	own.limitsVersion, own.sureAt = o.versionFor(req, req.OwnOverridden)
	return own, shared
}

func (o *Options) sharedGateRef(req *Request) gateRef {
	ref := gateRef{name: "api:" + url.PathEscape(req.API.Name), shared: true, terms: req.Shared}
	ref.limitsVersion, ref.sureAt = o.versionFor(req, req.SharedOverridden)
	s := o.standingFor(req.API)
	ref.deployed = s != nil && s.deployed
	return ref
}

func keyGateName(api *config.API, key string) string {
	return "key:" + url.PathEscape(api.Name) + "/" + key
}

// OwnerOf returns the API and the key whose own gate has this name in the store.
func OwnerOf(name string) (api, key string, ok bool) {
	rest, isKey := strings.CutPrefix(name, "key:")
	escaped, key, found := strings.Cut(rest, "/")
	api, err := url.PathUnescape(escaped)
	return api, key, isKey && found && err == nil
}

// isFollower reports whether the worker may never replace stored terms.
func (ref gateRef) isFollower() bool { return ref.limitsVersion == Follower }

// matches reports whether the stored terms and tallies are the worker's.
func (ref gateRef) matches(stored *control.Control) bool {
	return ref.terms.Equal(stored.Terms) && ref.tallies.Equal(stored.Tallies)
}

// replaces reports whether the worker's terms should take the place of the stored ones.
func (ref gateRef) replaces(stored *control.Control) bool {
	switch {
	case ref.isFollower() || ref.limitsVersion < stored.LimitsVersion || ref.matches(stored):
		return false
	case ref.limitsVersion > stored.LimitsVersion || !ref.terms.Equal(stored.Terms):
		return true
	}
	// Only the tallies differ, and another worker with the same version may need them.
	return ref.limitsVersion == SoleOwner
}

// isBehind reports whether the stored terms differ from the worker's, and are newer.
func (ref gateRef) isBehind(stored *control.Control) bool {
	return ref.limitsVersion < stored.LimitsVersion && !ref.matches(stored)
}

// inForce returns the terms that the worker keeps to, given the stored ones.
func (ref gateRef) inForce(stored *control.Control) control.Terms {
	switch {
	case ref.isFollower():
		return stored.Terms.Stricter(ref.terms)
	case ref.replaces(stored):
		return ref.terms
	case ref.deployed:
		// The stored terms may only seem newer; see [control.OvertakesAt].
		return stored.Terms.Stricter(ref.terms)
	}
	// The worker also keeps any limit of its own that the newer terms lack, since that
	// limit may have moved to a gate which does not show it yet.
	return stored.Terms.With(ref.terms.Limits)
}

// leasesTaken reports whether a snapshot shows every lease taken.
func (ref gateRef) leasesTaken(snap *snapshot, now gate.Instant) bool {
	inFlight, _ := snap.state.InFlight(now)
	concurrency := snap.control.ExternalUsage.Concurrency(ref.inForce(snap.control).Concurrency, now)
	return concurrency > 0 && inFlight >= concurrency
}

// gateRequest builds the store's request for a call, without a lease. The store grants it
// only if the gate still has the snapshot's control.
func (ref gateRef) gateRequest(req *Request, snap *snapshot, now gate.Instant) gate.Request {
	terms := ref.inForce(snap.control)
	limits := snap.control.AppendTallies(terms.Limits)
	gateReq := gate.Request{
		Limits:      limits,
		Costs:       make([]int64, len(limits)),
		Urgent:      req.Urgent,
		Margin:      terms.Margin,
		Delay:       ref.delay,
		Concurrency: snap.control.ExternalUsage.Concurrency(terms.Concurrency, now),
		Control:     snap.text,
		Report:      true,
	}
	for i := range limits {
		l := &limits[i]
		gateReq.Costs[i] = req.cost(l)
		reported, ok := snap.control.ReportedQuota(l.Meter, now)
		if !ok || l.Tally {
			continue
		}
		if gateReq.Ceilings == nil {
			gateReq.Ceilings = make([]int64, len(limits))
		}
		gateReq.Ceilings[i] = reported.Ceiling
	}
	return gateReq
}
