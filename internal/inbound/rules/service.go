package rules

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/gate/tiergate"
	"github.com/sluice/sluice/internal/inbound"
)

// pollEvery is how often the files are read. Comparing their text works for
// every editor, network file system and swapped symbolic link.
const pollEvery = 500 * time.Millisecond

// Options configure a [Service]. The zero value keeps counts in bounded memory.
type Options struct {
	// Store shares the counts between processes. Its keys begin with "rule:", and
	// the Service remembers its refusals.
	Store gate.Store
	// StoreTimeout bounds each call to the Store; 250ms if zero.
	StoreTimeout time.Duration
	// FailClosed answers 503 while the Store is down. Otherwise requests pass.
	FailClosed bool
	// WaitForWebhooks posts a penalty before its request is answered, for a
	// Lambda, which is frozen afterwards.
	WaitForWebhooks bool
	// Log hears of reloads, penalties and outages; [slog.Default] if nil.
	Log *slog.Logger
}

// A Service decides requests by a [Set], which may change under it.
type Service struct {
	options Options
	guard   *inbound.Guard
	set     atomic.Pointer[Set]
	// warned is when a check that no rule could match was last logged.
	warned atomic.Pointer[time.Time]
}

// New takes over set. It fails if the store cannot hold one of its limits.
func New(set *Set, o Options) (*Service, error) {
	o.Log = cmp.Or(o.Log, slog.Default())
	if o.Store != nil {
		o.Store = tiergate.Remember(o.Store)
	}
	s := &Service{options: o, guard: inbound.NewGuard(inbound.Options{
		FailClosed: o.FailClosed,
		Options: gateclient.Options{Store: o.Store, Prefix: "rule:", Timeout: o.StoreTimeout, OnError: func(err error) {
			o.Log.Warn("a request was not checked against the rules", "error", err)
		}},
	})}
	if err := s.adopt(set); err != nil {
		return nil, err
	}
	return s, nil
}

// adopt puts set in force. Spending is kept under a request's descriptor and the
// limit's shape, so it carries over by itself; tallies go by the rule's name.
func (s *Service) adopt(set *Set) error {
	tallies := map[string]*inbound.Tally{}
	old := s.set.Load()
	if old != nil {
		for _, r := range old.rules {
			tallies[r.Name] = r.Tally
		}
	}
	for _, r := range set.rules {
		if err := s.guard.Adopt(r.Rule); err != nil {
			r.place.Errorf("%v", err)
			return r.place.Err()
		}
		r.Tally = cmp.Or(tallies[r.Name], r.Tally)
		tallies[r.Name] = r.Tally // "a_b" and "a: b" have one name
		if r.penalty != nil {
			r.penalty.Publish = func(e inbound.Event) { s.announce(e, r.webhook) }
		}
	}
	s.set.Store(set)
	return nil
}

func (s *Service) announce(e inbound.Event, hook *inbound.Webhook) {
	// The client is left out of the log: its key may be a credential.
	s.options.Log.Info("a client came under a penalty", "rule", e.Rule, "until", e.Until)
	switch {
	case hook == nil:
	case s.options.WaitForWebhooks:
		hook.Send(e, s.options.Log)
	default:
		hook.Queue(e, s.options.Log)
	}
}

// Check decides a request that has these descriptors. One that matches no rule,
// or no domain, is allowed.
func (s *Service) Check(ctx context.Context, domain string, descriptors ...Descriptor) inbound.Answer {
	return s.guard.Decide(ctx, s.set.Load().checks(domain, descriptors))
}

// Counts returns this process's decisions so far, by the name of each rule in force.
func (s *Service) Counts() map[string]inbound.Counts {
	counts := map[string]inbound.Counts{}
	for _, r := range s.set.Load().rules {
		counts[r.Name] = r.Tally.Counts()
	}
	return counts
}

// Watch reloads the rules whenever the files that [Load] read change, until ctx
// ends. After a bad edit it logs the mistake once, and the old rules stay.
func (s *Service) Watch(ctx context.Context) {
	set := s.set.Load()
	if set.path == "" {
		return
	}
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	handled := reading{files: set.files}
	for last := handled; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := readAll(set.path)
		// Half of a file can be valid, so a change counts once it is seen twice.
		if now.equal(last) && !now.equal(handled) {
			s.reload(set.path, now)
			handled = now
		}
		last = now
	}
}

// A reading is the files at one moment, or why they could not be read.
type reading struct {
	files   []file
	problem string
}

func readAll(path string) reading {
	files, err := read(path)
	if err != nil {
		return reading{problem: err.Error()}
	}
	return reading{files: files}
}

func (r reading) equal(other reading) bool {
	return r.problem == other.problem && slices.Equal(r.files, other.files)
}

func (s *Service) reload(path string, r reading) {
	set, err := parse(path, r.files)
	if r.problem != "" {
		err = errors.New(r.problem)
	}
	if err == nil {
		err = s.adopt(set)
	}
	if err != nil {
		s.options.Log.Error("the rules were not reloaded, and the old ones stay in force", "error", err)
		return
	}
	s.options.Log.Info("the rules were reloaded", "path", path, "rules", len(set.rules))
}
