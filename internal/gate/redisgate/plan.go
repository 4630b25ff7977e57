package redisgate

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A plan tells the script what to do, in numbers like a record's:
//
//	header  operation, now (zero: the server's), value, concurrency
//	steps   one for each meter that changes, by id; see [step]
//
// The value is a take's length of lease, a settlement's latency, an amendment's
// until, or the writes that a replacement expects.
type plan []byte

type operation int64

const (
	opAcquire operation = iota + 1
	opSettle
	opAmend
	opReplace
)

// A step changes one meter by cost. A grain of zero marks a token or leaky
// bucket; any other, a window.
//
//	               window                                    bucket
//	take           if it holds at most room                  if it is full within room
//	cost above 0   until pad past the end of the grain       is full later by shift
//	               that holds now + shift
//	cost below 0   from the bucket that expires at shift     is full sooner by shift, less the time since pad
//
// A negative grain follows a calendar: three of its boundaries come next.
type step struct {
	id, cost, room, ceiling, shift, grain, pad int64
}

func (p plan) add(s step) plan {
	return appendNumbers(p, s.id, s.cost, s.room, s.ceiling, s.shift, s.grain, s.pad)
}

func micros(d time.Duration) int64 { return int64(d / time.Microsecond) }

// byMeter appends the indexes of limits to order, as the script walks them.
func byMeter(order []int, limits []gate.Limit) []int {
	for i := range limits {
		order = append(order, i)
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(limits[a].Meter, limits[b].Meter) })
	return order
}

// usualLimits is how many limits are planned without an allocation.
const usualLimits = 8

func (p plan) acquire(req *gate.Request, now gate.Instant) plan {
	for _, i := range byMeter(make([]int, 0, usualLimits), req.Limits) {
		limit := &req.Limits[i]
		s := step{cost: req.CostOf(i)}
		if s.cost <= 0 {
			continue
		}
		s.room = limit.Quota(req.Urgent) - s.cost
		if limit.Algorithm.Refills() {
			s.room = micros(limit.Tolerance(s.cost, req.Urgent, req.Margin+req.Lead))
		}
		if req.Ceilings != nil {
			s.ceiling = req.Ceilings[i]
		}
		p = p.charge(s, limit, req, now)
	}
	return p
}

func (p plan) settle(settlement *gate.Settlement, now gate.Instant) plan {
	req := &settlement.Grant
	for _, i := range byMeter(make([]int, 0, usualLimits), req.Limits) {
		limit := &req.Limits[i]
		s := step{id: int64(limit.Meter), cost: settlement.Correction(i)}
		switch {
		case s.cost > 0:
			p = p.charge(s, limit, req, now)
		case s.cost < 0 && limit.Algorithm.Refills():
			s.shift = micros(settlement.Rewind(i, settlement.At))
			if settlement.Unsent {
				s.pad = int64(settlement.At)
			}
			p = p.add(s)
		case s.cost < 0:
			s.shift = int64(limit.Expiry(settlement.At.Add(req.Lead), req.Margin))
			s.grain = 1
			p = p.add(s)
		}
	}
	return p
}

// charge restates [gate.Limit.Expiry] for a time that only the script knows.
func (p plan) charge(s step, limit *gate.Limit, req *gate.Request, now gate.Instant) plan {
	s.id = int64(limit.Meter)
	switch {
	case limit.Algorithm.Refills():
		s.shift = micros(limit.Refill(s.cost))
	case limit.Algorithm != gate.FixedWindow:
		s.shift = micros(req.Lead) + micros(limit.Period+req.Margin) - 1
		s.grain = micros(limit.BucketWidth())
	default:
		s.shift = micros(req.Lead) + micros(req.Margin)
		s.grain = micros(limit.Period)
		s.pad = micros(req.Margin / 2)
		if limit.Zone != nil || limit.Monthly {
			return p.onCalendar(s, *limit, now+gate.Instant(s.shift))
		}
	}
	return p.add(s)
}

// onCalendar sends the script the local midnights around dated, or the starts of
// longer windows, because Lua knows no zones. They cover the server's time
// unless its clock is more than 11 hours from the caller's.
func (p plan) onCalendar(s step, limit gate.Limit, dated gate.Instant) plan {
	const day = 24 * time.Hour
	s.grain = -s.grain
	if limit.Monthly || limit.Period >= day {
		s.grain = -micros(2 * gate.MaxPeriod) // only the boundaries end a window
	}
	limit.Period = max(limit.Period, day)
	if limit.Monthly {
		limit.Period = 31 * day
	}
	earliest := dated.Add(-day / 2)
	from := limit.WindowEnd(earliest.Add(-limit.Period - day))
	to := limit.WindowEnd(from)
	for to <= earliest {
		from = to
		to = limit.WindowEnd(to)
	}
	return appendNumbers(p.add(s), int64(from), int64(to), int64(limit.WindowEnd(to)))
}
