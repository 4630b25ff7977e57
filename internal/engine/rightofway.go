package engine

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// A line waits while the urgent line beside it has jobs parked, since both wait for the same
// limits. The key's other lines may wait for limits of their own, so they hold it up only if
// they have taken a [jobstore.RightOfWay].

// rivals is what a line knows of its key's other lines.
type rivals struct {
	// main keeps the key's rights of way, and rights are those that other lines have now.
	main   *jobstore.Line
	rights []jobstore.RightOfWay
	// urgentBeside says that the line is a normal one, and the urgent line beside it has jobs parked.
	urgentBeside bool
	// spare is what the line may spend of each limit in spite of those rights. It may be nil.
	spare map[gate.MeterID]int64
}

// findSpare lets a line that has a right of way of its own go without waiting for the others, as
// far as the limits have room for them all. It gets no more than its own right names, since that
// is all that the other lines allow for.
func (r *rivals) findSpare(id schedule.ID, forecast *permit.Forecast, call *permit.Request, now gate.Instant) {
	own := r.main.RightOfWay(id)
	if len(r.rights) == 0 || own.Until <= now {
		return
	}
	left := forecast.OwnLeft(call, now)
	for _, right := range r.rights {
		for meter, needed := range right.Needs {
			left[meter] -= needed
		}
	}
	r.spare = map[gate.MeterID]int64{}
	for meter, needed := range own.Needs {
		r.spare[meter] = min(needed, left[meter])
	}
}

// spend takes the costs of a call that is to go from what is spare.
func (r *rivals) spend(call *permit.Request) {
	for meter := range r.spare {
		r.spare[meter] -= call.OwnCost(meter)
	}
}

func (ln *Lines) rivalsOf(ctx context.Context, id schedule.ID) (*rivals, error) {
	var main, beside *jobstore.Line
	readMain := func() (err error) {
		main, err = ln.opts.Store.Line(ctx, jobstore.MainLine(id))
		return err
	}
	readBeside := func() (err error) {
		besideID := id
		besideID.Urgent = true
		beside, err = ln.opts.Store.Line(ctx, besideID)
		return err
	}

	var err error
	switch {
	case id.Urgent:
		err = readMain()
	case id.Endpoint == "":
		err = readMain()
		beside = main
	default:
		err = parallel.All(readMain, readBeside)
	}
	if err != nil {
		return nil, err
	}
	rights := main.RightsAgainst(id, ln.opts.now())
	return &rivals{main: main, rights: rights, urgentBeside: beside != nil && beside.Parked()}, nil
}

// mustYield reports whether jobs that are parked in other lines need the room that a call would
// use. position is that of the call's job. It drops from r the rights that it finds stale, and
// spends from it if the call may go.
func (ln *Lines) mustYield(ctx context.Context, r *rivals, call *permit.Request, position gate.Instant) (yield bool, err error) {
	if r.urgentBeside {
		return true, nil
	}
	for {
		i := slices.IndexFunc(r.rights, func(w jobstore.RightOfWay) bool { return w.HoldsUp(call, position, r.spare) })
		if i < 0 {
			r.spend(call)
			return false, nil
		}
		id := r.main.ID
		id.Endpoint = r.rights[i].Endpoint
		id.Urgent = r.rights[i].Urgent
		holder, err := ln.opts.Store.Line(ctx, id)
		if err != nil {
			return false, err
		}
		if holder.Parked() {
			return true, nil
		}
		r.rights = slices.Delete(r.rights, i, i+1) // whoever closed that line has not given it up
	}
}

// newcomersMustYield is [Lines.mustYield] for tasks of one line that have not waited yet. It
// matters only to those with a cost, since cheap calls can keep a costly one from ever fitting.
func (ln *Lines) newcomersMustYield(tasks []*task, forKey *permit.Request) (yield bool, err error) {
	if !slices.ContainsFunc(tasks, hasCost) {
		return false, nil
	}
	ctx := tasks[0].workCtx
	r, err := ln.rivalsOf(ctx, tasks[0].record.Line())
	if err != nil {
		return false, err
	}
	for _, t := range tasks {
		if !hasCost(t) {
			continue
		}
		yield, err = ln.mustYield(ctx, r, t.permitRequest(forKey), t.record.Position())
		if yield || err != nil {
			return yield, err
		}
	}
	return false, nil
}

func hasCost(t *task) bool {
	for _, cost := range t.costs {
		if cost > 0 {
			return true
		}
	}
	return false
}

// rightOfWay returns what a line takes, or nil if it takes none. Its next turn is by latestTurn.
func (o *outlook) rightOfWay(id schedule.ID, now, latestTurn gate.Instant) *jobstore.RightOfWay {
	if o.waitsFor == nil || o.rotates {
		return nil
	}
	cost := o.request.OwnCost(o.waitsFor.Meter)
	if cost == 0 || (cost == 1 && !id.Urgent) {
		return nil // no job that spends the limit can be cheaper, or less urgent
	}
	right := &jobstore.RightOfWay{
		Endpoint: id.Endpoint,
		Urgent:   id.Urgent,
		Position: jobstore.PositionOf(*o.first),
		Needs:    map[gate.MeterID]int64{o.waitsFor.Meter: cost},
		Until:    min(o.waitsFor.Until, latestTurn).Add(usualStay + overstay),
	}
	previous := o.rivals.main.RightOfWay(id)
	waitsForACost := slices.ContainsFunc(o.request.Own.Limits, func(l gate.Limit) bool {
		return l.Meter == o.waitsFor.Meter && l.Counts != ""
	})
	if previous.Position != right.Position || !waitsForACost {
		return right
	}

	// A job with two costs keeps its claim on the first, or others would drain each limit in
	// turn. It lets go of a limit that has time to fill again before the job can start.
	for _, limit := range o.request.Own.Limits {
		_, claimed := previous.Needs[limit.Meter]
		if claimed && limit.Counts != "" && o.waitsFor.Until.Sub(now) <= limit.Period {
			right.Needs[limit.Meter] = o.request.OwnCost(limit.Meter)
		}
	}
	return right
}

// setRightOfWay stores a line's right of way. Nil gives it up, which is free if there was none.
func (ln *Lines) setRightOfWay(ctx context.Context, id schedule.ID, r *rivals, right *jobstore.RightOfWay) error {
	_, err := ln.opts.Store.ChangeLine(ctx, r.main, func(main *jobstore.Line) error {
		main.SetRightOfWay(id, right, ln.opts.now())
		return nil
	})
	return err
}
