package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

// requirements are what a file's jobs need before they can run: their APIs' secrets,
// and records that are kept for as long as the run takes.
type requirements struct {
	config *config.Config
	// apis are those that the jobs call, by name.
	apis map[string]*config.API
	// costs has what all the jobs together cost against each limit.
	costs map[keyedLimit]int64
}

// A keyedLimit is one key's limit. A limit on all keys together has no key.
type keyedLimit struct {
	limit *gate.Limit
	key   string
}

func newRequirements(c *config.Config) *requirements {
	return &requirements{config: c, apis: map[string]*config.API{}, costs: map[keyedLimit]int64{}}
}

// admit checks a job against the configuration, and counts it.
func (r *requirements) admit(j *job.Job) error {
	api, err := r.config.Admit(j)
	if err != nil {
		return err
	}
	r.apis[api.Name] = api

	jobCosts := api.Costs(j)
	charge := func(limits []gate.Limit, key string) {
		for i := range limits {
			limit := &limits[i]
			r.costs[keyedLimit{limit, key}] += config.Cost(limit, j.Method, j.Path, jobCosts)
		}
	}
	charge(api.Quota(j.Key).Limits, j.Key)
	charge(api.Shared, "")
	return nil
}

// configWithRetention returns the configuration with its retention lengthened by the
// whole hours that the limits make the run take. Otherwise a run of ten days that is
// resumed on the ninth would have forgotten its first jobs, and call them again.
func (r *requirements) configWithRetention() *config.Config {
	var longest float64 // in nanoseconds, of which a Duration might not hold so many
	for keyed, cost := range r.costs {
		limit := keyed.limit
		periods := float64(cost-limit.Capacity()) / float64(limit.Amount)
		longest = max(longest, periods*float64(limit.Period))
	}
	longest = min(longest, float64(gate.MaxPeriod))

	c := *r.config
	c.Retention += time.Duration(longest).Truncate(time.Hour)
	return &c
}

// checkSecrets reports the secrets that are missing and that every call to an API
// would need. One that is missing for a single key stops only that key, later.
func (r *requirements) checkSecrets(ctx context.Context, secrets *secret.Resolver) error {
	var missing []error
	for _, name := range slices.Sorted(maps.Keys(r.apis)) {
		for _, text := range r.apis[name].SecretTexts() {
			if secret.PerKey(text) {
				continue
			}
			_, err := secrets.Resolve(ctx, text, "", nil)
			if errors.Is(err, secret.ErrMissing) {
				missing = append(missing, fmt.Errorf("apis.%s: %w", name, err))
			}
		}
	}
	if len(missing) > 0 {
		return nothingSent(missing)
	}
	return nil
}
