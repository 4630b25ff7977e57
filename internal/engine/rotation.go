package engine

import (
	"context"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/schedule"
)

// Lines that wait for what binds all of an API's keys have no turns of their own, or each
// would come back whenever there is room for one. They wait in a rotation, whose turn sends
// as many of them to the queue as there is room for. In a resident process they also wait
// there while it has too many of the API's jobs in memory.

const (
	// One turn of a rotation lets at most maxShared calls go. With room for as many, the
	// API's gate is not what holds the lines up.
	maxShared = 2000
	// maxRotated bounds the entries that one turn sends, and maxRotatedBytes their size.
	maxRotated      = 500
	maxRotatedBytes = 8 << 20
)

// attrStart is the attribute in which a message from a rotation has the instant of its slot.
const attrStart = "sluice-start"

// startOf is zero for any other message.
func startOf(m *queue.Message) gate.Instant {
	start, _ := strconv.ParseInt(m.Attributes[attrStart], 10, 64)
	return gate.Instant(start)
}

// rotationOf names the rotation for a call.
func rotationOf(request *permit.Request) schedule.ID {
	singledOut := slices.ContainsFunc(request.Shared.Limits, func(l gate.Limit) bool {
		return l.Match != "" && config.Covers(l.Match, request.Method, request.Path)
	})
	if singledOut {
		return jobstore.Rotation(request.API.Name, request.Endpoint)
	}
	return jobstore.Rotation(request.API.Name, "")
}

// rotationIsBusy reports whether a call must wait behind those in its rotation.
func (ln *Lines) rotationIsBusy(ctx context.Context, request *permit.Request) (busy bool, err error) {
	if request.Urgent || !request.SpendsShared() {
		return false, nil
	}
	rotation, err := ln.opts.Store.Line(ctx, rotationOf(request))
	if err != nil {
		return false, err
	}
	return rotation.Parked(), nil
}

// joinRotation has a line's next turn wait in its rotation.
func (s *lineServer) joinRotation(ctx context.Context, line *jobstore.Line, o *outlook) error {
	some, err := s.opts.Store.Waiting(ctx, line, jobstore.Selection{From: o.first, Limit: schedule.Quantum + 1, MaxBytes: maxPageBytes})
	if err != nil {
		return err
	}
	turn := s.opts.Store.NewTurn(s.opts.now())
	turn.InRotation = true
	if _, err := s.lines.passOn(ctx, line, func(line *jobstore.Line) { line.Open(turn) }); err != nil {
		return err
	}

	rotation := rotationOf(o.request)
	// A share that the key's own limits keep it from using would be lost to the others.
	ownKey := &outlook{request: o.request, forecast: o.forecast.OwnKey()}
	span := schedule.Span{From: turn.At, Until: turn.At.Add(s.opts.Host.RotateEvery), MaxWait: maxSleep, MaxCalls: len(some)}
	jobs := min(len(planStarts(ownKey, span)), schedule.Quantum)
	message := jobstore.TurnMessage{
		Line: line.ID,
		ID:   turn.ID,
		Demand: jobstore.Demand{
			Jobs:   jobs,
			More:   len(some) > jobs,
			Method: o.request.Method,
			Path:   o.request.Path,
			Costs:  o.request.Costs,
		},
	}
	if err := s.opts.Store.EnterTurn(ctx, rotation, message); err != nil {
		return err
	}
	return s.lines.openRotation(ctx, rotation, line.ID.Urgent)
}

// rotate is a rotation's turn.
func (s *lineServer) rotate(ctx context.Context, rotation *jobstore.Line) error {
	entries, err := s.opts.Store.Entries(ctx, rotation, 1, maxRotatedBytes)
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return s.lines.close(ctx, rotation)
	}
	round, err := s.planRound(ctx, rotation, entries[0])
	if err != nil {
		return err
	}

	now := s.opts.now()
	turn := s.opts.Store.NewTurn(min(round.next, now.Add(s.opts.Host.Recheck)))
	rotation, err = s.lines.passOn(ctx, rotation, func(rotation *jobstore.Line) {
		rotation.Open(turn)
		if round.refusal != nil {
			rotation.RecordRefusal(round.refusal, now)
		}
		for _, entry := range round.entries {
			rotation.Cursor.Pass(entry)
			rotation.ForgetRefusal()
		}
	})
	if err != nil {
		return err
	}

	items := make([]jobstore.Parked, len(round.entries))
	for i, entry := range round.entries {
		items[i] = entry.Parked
	}
	err = s.lines.unpark(ctx, items, func(i int) queue.Outgoing {
		entry := round.entries[i]
		body := entry.Value
		if turn, ok := jobstore.OpenTurn(body); ok {
			body = jobstore.TurnMessage{Line: turn.Line, ID: turn.ID, Share: max(1, round.shares[i].Calls)}.Encode()
		}
		start := round.shares[i].At
		message := s.lines.outgoing(entry.Member, body, start)
		message.Attributes = map[string]string{attrStart: strconv.FormatInt(int64(start), 10)}
		return message
	})
	if err != nil || !round.roomForAll {
		return err
	}
	return s.lines.close(ctx, rotation)
}
