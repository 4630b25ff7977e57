package rules

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/gate/tiergate"
	"github.com/sluice/sluice/internal/inbound"
)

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
	// Log gets reloads, penalties and outages. Nil means [slog.Default].
	Log *slog.Logger
}

// A Service decides requests by a [RuleSet], which may change under it.
type Service struct {
	options Options
	guard   *inbound.Guard
	set     atomic.Pointer[RuleSet]
	// lastWarning is when a check that no rule could match was last logged.
	lastWarning atomic.Pointer[time.Time]
}

// New returns a service that owns set from then on. It fails if the store cannot hold
// one of its limits.
func New(set *RuleSet, o Options) (*Service, error) {
	o.Log = cmp.Or(o.Log, slog.Default())
	if o.Store != nil {
		o.Store = tiergate.CacheRefusals(o.Store)
	}
	guard := inbound.NewGuard(inbound.Options{
		FailClosed: o.FailClosed,
		Options: gateclient.Options{
			Store:   o.Store,
			Prefix:  "rule:",
			Timeout: o.StoreTimeout,
			OnError: func(err error) {
				o.Log.Warn("a request was not checked against the rules", "error", err)
			},
		},
	})
	s := &Service{options: o, guard: guard}
	if err := s.adopt(set); err != nil {
		return nil, err
	}
	return s, nil
}

// adopt puts set in force. What clients have spent is stored under their descriptors
// and the limits' shapes, so it carries over by itself. Tallies carry over by the
// rule's name.
func (s *Service) adopt(set *RuleSet) error {
	tallies := map[string]*inbound.Tally{}
	old := s.set.Load()
	if old != nil {
		for _, r := range old.rules {
			tallies[r.Name] = r.Tally
		}
	}
	for _, r := range set.rules {
		if err := s.guard.Register(r.Rule); err != nil {
			r.source.Errorf("%v", err)
			return r.source.Err()
		}
		r.Tally = cmp.Or(tallies[r.Name], r.Tally)
		tallies[r.Name] = r.Tally // the key "a_b", and the key "a" with the value "b", have one name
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
	if hook == nil {
		return
	}
	if s.options.WaitForWebhooks {
		hook.Send(e, s.options.Log)
	} else {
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
