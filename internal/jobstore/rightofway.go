package jobstore

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// A RightOfWay says that the first job of a line waits for one of its key's limits, so that the
// key's other lines do not keep taking the room that it needs.
type RightOfWay struct {
	// Endpoint and Urgent name the line.
	Endpoint string `json:"endpoint,omitempty"`
	Urgent   bool   `json:"urgent,omitempty"`
	// Position is the job's [Record.Position].
	Position gate.Instant `json:"position"`
	// Needs has the job's cost for each limit that it waits for.
	Needs map[gate.MeterID]int64 `json:"needs"`
	// Until is when it lapses.
	Until gate.Instant `json:"until"`
}

// MainLine names a key's urgent line with no endpoint. It keeps the rights of way of all the key's lines.
func MainLine(id schedule.ID) schedule.ID {
	return schedule.ID{API: id.API, Key: id.Key, Urgent: true}
}

// HoldsUp reports whether a job of another line must wait, given its call and its position. It
// waits for a job that needs the same limit and is more urgent, or is as urgent and both older and
// costlier. So no two jobs wait for each other. It passes one that is as urgent if its cost is
// within what its line has spare of the limit.
func (w RightOfWay) HoldsUp(call *permit.Request, position gate.Instant, spare map[gate.MeterID]int64) bool {
	moreUrgent := w.Urgent && !call.Urgent
	olderPeer := w.Urgent == call.Urgent && w.Position < position
	for meter, needed := range w.Needs {
		cost := call.OwnCost(meter)
		takesItsRoom := needed > cost && cost > spare[meter]
		if cost > 0 && (moreUrgent || (olderPeer && takesItsRoom)) {
			return true
		}
	}
	return false
}

func (w RightOfWay) belongsTo(id schedule.ID) bool {
	return w.Endpoint == id.Endpoint && w.Urgent == id.Urgent
}

// RightOfWay returns what a [MainLine] has for one of its key's lines. That is zero if it has nothing.
func (l *Line) RightOfWay(id schedule.ID) RightOfWay {
	for _, right := range l.RightsOfWay {
		if right.belongsTo(id) {
			return right
		}
	}
	return RightOfWay{}
}

// RightsAgainst returns the rights of way that a [MainLine] has now for all its key's lines but one.
func (l *Line) RightsAgainst(id schedule.ID, now gate.Instant) []RightOfWay {
	rights := slices.Clone(l.RightsOfWay)
	return slices.DeleteFunc(rights, func(w RightOfWay) bool { return w.belongsTo(id) || w.Until <= now })
}

// SetRightOfWay replaces what a [MainLine] has for one of its key's lines. Nil removes it.
func (l *Line) SetRightOfWay(id schedule.ID, right *RightOfWay, now gate.Instant) {
	rights := slices.Clone(l.RightsOfWay)
	rights = slices.DeleteFunc(rights, func(w RightOfWay) bool { return w.Until <= now })
	i := slices.IndexFunc(rights, func(w RightOfWay) bool { return w.belongsTo(id) })
	switch {
	case right != nil && i >= 0:
		rights[i] = *right // in its place, so that an equal one costs no write
	case right != nil:
		rights = append(rights, *right)
	case i >= 0:
		rights = slices.Delete(rights, i, i+1)
	}
	l.RightsOfWay = rights
}
