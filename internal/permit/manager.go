// Package permit grants permits for calls. It turns an API's configuration into
// requests to a [gate.Store], and what the API answers into pauses, allowances
// and the breaker's state, which all workers share.
//
// Each key has a gate, and each API has one more for what binds its keys together.
package permit

import (
	"context"
	"log/slog"
	"math"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// SoleOwner is the stamp of a worker that shares its store with no one.
const SoleOwner gate.Instant = math.MaxInt64

// Options configure a Keeper.
type Options struct {
	Store gate.Store
	Now   func() time.Time
	Log   *slog.Logger
	// Name tells this worker's leases from every other's.
	Name string
	// LimitsVersion dates this worker's limits: it replaces stored limits that are no
	// newer, and follows newer ones. With no stamp the worker is a guest, which
	// replaces nothing and keeps both the stored limits and its own.
	LimitsVersion gate.Instant
	// Resident says that the worker may outlive a deploy for long, and so must look
	// now and then for limits on all keys that it does not have.
	Resident bool
	// BusyKeys, if set, lists an API's keys that have jobs waiting. When a limit on all
	// keys is new, it adds those that a [gate.Lister] does not know of yet.
	BusyKeys func(ctx context.Context, api string) ([]string, error)
}

// A Manager is one worker's way to the gates. It is safe for concurrent use.
type Manager struct {
	Options
	leases atomic.Int64
	// preparations has a *preparation for each API's gate, by name.
	preparations sync.Map

	mu        sync.Mutex
	snapshots map[string]*snapshot
	// delay is how long it has lately taken from asking to being ready to send.
	delay  time.Duration
	warned map[string]bool
}

// New returns a keeper.
func New(o Options) *Manager {
	return &Manager{Options: o, snapshots: map[string]*snapshot{}, warned: map[string]bool{}}
}

func (k *Manager) now() gate.Instant { return gate.At(k.Now()) }

func (k *Manager) newLease() string { return k.Name + strconv.FormatInt(k.leases.Add(1), 36) }

// An Request describes one call. It is stored as a part of its [Permit].
type Request struct {
	API *config.API `json:"-"`
	// Own and Shared are the terms of the key and of the API, as configured or
	// as overridden at Changed.
	Own     control.Terms `json:"Own"`
	Shared  control.Terms `json:"Shared"`
	Changed gate.Instant  `json:"Changed"`

	Key    string           `json:"Key"`
	Method string           `json:"Method"`
	Path   string           `json:"Path"`
	Costs  map[string]int64 `json:"Costs"`
	Urgent bool             `json:"Urgent"`
	// Endpoint names the calls that one endpoint's pause covers; see [Endpoint].
	Endpoint string `json:"Endpoint"`
	// Caller tells this job from others.
	Caller string `json:"Caller"`
	// Notice is how long after the grant the call may start, beyond what the
	// margin allows anyway. Hold is the longest that it can then take.
	Notice time.Duration `json:"Notice"`
	Hold   time.Duration `json:"Hold"`
	// Tracked asks for a lease even where no concurrency limit needs one, so that
	// handing the permit back twice counts once.
	Tracked bool `json:"Tracked"`
}

// A gateRef is one of the two gates that a call passes.
type gateRef struct {
	name          string
	terms         control.Terms
	limitsVersion gate.Instant
	shared        bool
	// tallies is set for a key's gate.
	tallies control.Terms
}

func (k *Manager) gateRefs(a *Request) (own, shared gateRef) {
	shared = k.sharedGateRef(a)
	own = gateRef{name: keyGateName(a.API, a.Key), terms: a.Own, limitsVersion: shared.limitsVersion, tallies: control.TalliesFor(a.Own.Limits, a.Shared.Limits)}
	return own, shared
}

func (k *Manager) sharedGateRef(a *Request) gateRef {
	var limitsVersion gate.Instant
	if k.LimitsVersion != 0 {
		limitsVersion = max(k.LimitsVersion, a.Changed)
	}
	return gateRef{name: "api:" + url.PathEscape(a.API.Name), terms: a.Shared, limitsVersion: limitsVersion, shared: true}
}

func keyGateName(api *config.API, key string) string {
	return "key:" + url.PathEscape(api.Name) + "/" + key
}

// matches reports whether c has the worker's terms and tallies.
func (ref gateRef) matches(c *control.Control) bool {
	return ref.terms.Equal(c.Terms) && ref.tallies.Equal(c.Tallies)
}

// replaces reports whether the worker's terms should take the place of c's.
func (ref gateRef) replaces(c *control.Control) bool {
	switch {
	case ref.limitsVersion == 0 || ref.limitsVersion < c.LimitsVersion || ref.matches(c):
		return false
	case ref.limitsVersion > c.LimitsVersion || !ref.terms.Equal(c.Terms):
		return true
	}
	// Only the tallies differ. Another worker with this stamp may need them.
	return ref.limitsVersion == SoleOwner
}

// follows reports whether c has other terms than the worker, and newer ones.
func (ref gateRef) follows(c *control.Control) bool {
	return ref.limitsVersion < c.LimitsVersion && !ref.matches(c)
}

// inForce returns the terms that the worker keeps to, given the stored ones.
func (ref gateRef) inForce(c *control.Control) control.Terms {
	switch {
	case ref.limitsVersion == 0:
		return c.Terms.Stricter(ref.terms)
	case ref.replaces(c):
		return ref.terms
	}
	// A limit that newer terms lack may have moved to a gate that does not show it yet.
	return c.Terms.With(ref.terms.Limits)
}

// Matched reports whether a limit with a match covers the call.
func (a *Request) Matched() bool {
	return a.anyLimit(func(l gate.Limit) bool { return l.Match != "" && config.Covers(l.Match, a.Method, a.Path) })
}

// CostVaries reports whether what a call spends depends on its path or its costs.
func (a *Request) CostVaries() bool {
	return a.anyLimit(func(l gate.Limit) bool { return l.Match != "" || l.Counts != "" })
}

func (a *Request) anyLimit(test func(gate.Limit) bool) bool {
	return slices.ContainsFunc(a.Own.Limits, test) || slices.ContainsFunc(a.Shared.Limits, test)
}

// cost is what a spends against l.
func (a *Request) cost(l *gate.Limit) int64 {
	return config.Cost(l, a.Method, a.Path, a.Costs)
}

// request builds the gate request for a under the control in v, without a lease.
func (ref gateRef) request(a *Request, v *snapshot, now gate.Instant) gate.Request {
	terms := ref.inForce(v.control)
	limits := v.control.Counted(terms.Limits)
	r := gate.Request{
		Limits: limits, Costs: make([]int64, len(limits)), Urgent: a.Urgent,
		Margin: terms.Margin, Concurrency: v.control.ExternalUsage.Concurrency(terms.Concurrency, now), Control: v.text, Report: true,
	}
	for i := range r.Limits {
		r.Costs[i] = a.cost(&r.Limits[i])
		reported, ok := v.control.ReportedQuota(r.Limits[i].Meter, now)
		if ok && !r.Limits[i].Tally {
			if r.Ceilings == nil {
				r.Ceilings = make([]int64, len(r.Limits))
			}
			r.Ceilings[i] = reported.Ceiling
		}
	}
	return r
}
