package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// maxSurveyed bounds the lines of one API that a survey reads, at about five
	// reads each. Of more, it takes an even sample.
	maxSurveyed = 200
	// longPeriod is the shortest limit whose running out is news. A shorter one
	// is full whenever there is a backlog.
	longPeriod = time.Hour
)

// A Utilization shows how hard an API's gates are pressed. Each field is that of the
// key which is worst off.
type Utilization struct {
	// Short and Long are the parts in use, from 0 to 1, of the fullest limit of
	// under an hour and of the fullest longer one.
	Short, Long float64
	// InFlight is counted only where a concurrency limit keeps leases.
	InFlight    int
	BreakerOpen bool
}

// Worst combines two readings.
func (r Utilization) Worst(other Utilization) Utilization {
	return Utilization{max(r.Short, other.Short), max(r.Long, other.Long), max(r.InFlight, other.InFlight), r.BreakerOpen || other.BreakerOpen}
}

func (r *Utilization) note(l *gate.Limit, used int64) {
	part := &r.Short
	if l.Monthly || l.Period >= longPeriod {
		part = &r.Long
	}
	*part = max(*part, float64(used)/float64(l.Capacity()))
}

// ReadPermit returns the gates as p's grant left them, which costs no request.
func ReadPermit(p *permit.Permit) Utilization {
	r := Utilization{BreakerOpen: p.Probe}
	for _, g := range p.Grants {
		r.InFlight = max(r.InFlight, g.InFlight)
		c, err := control.Decode(g.Control)
		if err != nil || len(c.Terms.Limits) != len(g.Positions) {
			continue // a guest keeps limits of its own beside the stored ones
		}
		for i, position := range g.Positions {
			l := &c.Terms.Limits[i]
			r.note(l, l.Capacity()-position.Left)
		}
	}
	return r
}

func readStanding(s permit.Usage, now gate.Instant) Utilization {
	r := Utilization{BreakerOpen: s.Control.Breaker.Open()}
	r.InFlight, _ = s.State.InFlight(now)
	for i := range s.Terms.Limits {
		l := &s.Terms.Limits[i]
		r.note(l, s.State.Meter(l.Meter).Used(l, now))
	}
	return r
}

// A APIStats is one API as it stands.
type APIStats struct {
	Utilization
	// Parked counts, roughly, the jobs that are parked in line, and Oldest is how
	// long ago the first of them was accepted.
	Parked int
	Oldest time.Duration
}

// APIStats looks at each API's keys that have jobs parked, and at its unnamed key.
// Its work is bounded whatever the backlog. After an error it still returns what
// it could read.
func (e *Engine) APIStats(ctx context.Context) (map[string]APIStats, error) {
	parked, err := e.parkedLines(ctx)
	if err != nil {
		return nil, err
	}
	lines := map[string][]schedule.ID{}
	for _, id := range parked {
		lines[id.API] = append(lines[id.API], id)
	}
	surveys := map[string]APIStats{}
	for name := range e.o.Config.APIs {
		s, apiErr := e.surveyAPI(ctx, name, lines[name])
		surveys[name], err = s, errors.Join(err, apiErr)
	}
	return surveys, err
}

func (e *Engine) surveyAPI(ctx context.Context, api string, lines []schedule.ID) (APIStats, error) {
	var total APIStats
	var mu sync.Mutex
	var keyErr error
	total.Utilization, keyErr = e.readKey(ctx, api, "")
	sample := min(len(lines), maxSurveyed)
	err := parallel.Each(sample, func(i int) error {
		s, err := e.surveyLine(ctx, lines[i*len(lines)/sample])
		mu.Lock()
		defer mu.Unlock()
		total = APIStats{total.Worst(s.Utilization), total.Parked + s.Parked, max(total.Oldest, s.Oldest)}
		return err
	})
	if sample > 0 {
		total.Parked = total.Parked * len(lines) / sample
	}
	return total, errors.Join(keyErr, err)
}

func (e *Engine) surveyLine(ctx context.Context, id schedule.ID) (s APIStats, err error) {
	if s.Parked, err = e.o.Store.CountParked(ctx, id); err != nil {
		return s, err
	}
	first, err := e.o.Store.ParkedIn(ctx, id, nil, 1)
	if err != nil {
		return s, err
	}
	for _, p := range first {
		if env, err := openEnvelope(p.Value); err == nil {
			s.Oldest = e.now().Sub(env.Accepted)
		}
	}
	s.Utilization, err = e.readKey(ctx, id.API, id.Key)
	return s, err
}

func (e *Engine) readKey(ctx context.Context, api, key string) (Utilization, error) {
	a, _, err := e.askFor(ctx, e.o.Config.APIs[api], key)
	if err != nil {
		return Utilization{}, err
	}
	forecast, err := e.keeper.Forecast(ctx, a, forecastMaxAge, nil)
	if err != nil {
		return Utilization{}, err
	}
	own, shared := forecast.Usage()
	return readStanding(own, e.now()).Worst(readStanding(shared, e.now())), nil
}
