package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/secret"
)

// A demand adds up what a file's jobs ask of a configuration.
type demand struct {
	config *config.Config
	apis   map[string]*config.API
	// spent is by limit, with no key for a limit on all keys together.
	spent map[keyedLimit]int64
}

type keyedLimit struct {
	limit *gate.Limit
	key   string
}

func newDemand(c *config.Config) *demand {
	return &demand{config: c, apis: map[string]*config.API{}, spent: map[keyedLimit]int64{}}
}

// admit checks a job against the configuration, and counts it.
func (d *demand) admit(j *job.Job) error {
	api, err := d.config.Admit(j)
	if err != nil {
		return err
	}
	d.apis[api.Name] = api
	costs := api.Costs(j)
	spend := func(limits []gate.Limit, key string) {
		for i := range limits {
			l := &limits[i]
			d.spent[keyedLimit{l, key}] += config.Cost(l, j.Method, j.Path, costs)
		}
	}
	spend(api.Quota(j.Key).Limits, j.Key)
	spend(api.Shared, "")
	return nil
}

// lasting returns the configuration with its retention lengthened by the whole
// hours that the limits force. Otherwise a run of ten days that is resumed on
// the ninth would have forgotten its first jobs, and call them again.
func (d *demand) lasting() *config.Config {
	var forced float64
	for at, spent := range d.spent {
		forced = max(forced, float64(spent-at.limit.Capacity())/float64(at.limit.Amount)*float64(at.limit.Period))
	}
	c := *d.config
	c.Retention += time.Duration(min(forced, float64(gate.MaxPeriod))).Truncate(time.Hour)
	return &c
}

// checkSecrets finds the secrets that are missing and that every call to an API
// would need. One that is missing for a single key stops only that key, later.
func (d *demand) checkSecrets(ctx context.Context, secrets *secret.Resolver) error {
	var missing []error
	for _, name := range slices.Sorted(maps.Keys(d.apis)) {
		for _, text := range d.apis[name].SecretTexts() {
			if secret.PerKey(text) {
				continue
			}
			_, err := secrets.Resolve(ctx, text, "", nil)
			if errors.Is(err, secret.ErrMissing) {
				missing = append(missing, fmt.Errorf("apis.%s: %w", name, err))
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return usageError(errors.Join(append(missing, errors.New("nothing was sent"))...))
}

// retryAtOnce ends the waits that an open breaker left behind: whoever starts a
// run again has most likely mended the cause. The breaker stays open until its
// probe succeeds, and a pause that the API asked for still holds.
func retryAtOnce(ctx context.Context, p *process, file *jobFile) error {
	anyOpen := false
	p.store.Gates().RewriteControls(func(text string) string {
		next, open := control.ProbeNow(text, gate.At(time.Now()))
		anyOpen = anyOpen || open
		return next
	})
	if !anyOpen {
		return nil
	}
	for b, err := range file.batches(submitJobs, submitBytes) {
		if err != nil {
			return err
		}
		for i := range b.jobs {
			if err := p.Store.RetryNow(ctx, b.jobs[i].Ref()); err != nil {
				return err
			}
		}
	}
	return nil
}

// vetFile finds a job whose id an earlier run gave to other content.
func vetFile(ctx context.Context, p *process, file *jobFile, s engine.Submission) error {
	for b, err := range file.batches(submitJobs, submitBytes) {
		if err == nil {
			err = p.Producer.Validate(ctx, b.jobs, s)
		}
		if rejection, ok := errors.AsType[*engine.Rejection](err); ok {
			return usageError(fmt.Errorf("%w\nnothing was sent: give the job another id or, if it is dead, pass --retry-dead", file.at(b.lines[rejection.Index], err)))
		} else if err != nil {
			return err
		}
	}
	return nil
}
