package sqsmodel

import "github.com/google/btree"

// group is the visible and in-flight messages that share a MessageGroupId.
type group struct {
	visible  *btree.BTreeG[*message]
	inFlight int
}

// front is a group's first visible message and how noisy the group is.
type front struct {
	noise int
	first *message
}

// fairOrder decides which visible message is received next.
type fairOrder struct {
	noisyAt int
	groups  map[string]*group
	fronts  *btree.BTreeG[front]
}

func newFairOrder(noisyAt int) fairOrder {
	ahead := func(a, b front) bool {
		return a.noise < b.noise || (a.noise == b.noise && visibleSooner(a.first, b.first))
	}
	return fairOrder{noisyAt: noisyAt, groups: map[string]*group{}, fronts: btree.NewG(treeDegree, ahead)}
}

func (o *fairOrder) next() *message {
	f, _ := o.fronts.Min()
	return f.first
}

// track records that m has entered (+1) or is leaving (-1) its state.
func (o *fairOrder) track(m *message, change int) {
	if m.state == delayed || (m.state == inFlight && m.group == "") {
		return
	}
	g := o.groups[m.group]
	if g == nil {
		g = &group{visible: btree.NewG(treeDegree, visibleSooner)}
		o.groups[m.group] = g
	}
	if f, ok := o.front(g); ok {
		o.fronts.Delete(f)
	}
	switch {
	case m.state == inFlight:
		g.inFlight += change
	case change > 0:
		g.visible.ReplaceOrInsert(m)
	default:
		g.visible.Delete(m)
	}
	if f, ok := o.front(g); ok {
		o.fronts.ReplaceOrInsert(f)
	} else if g.inFlight == 0 && m.group != "" {
		delete(o.groups, m.group)
	}
}

func (o *fairOrder) front(g *group) (f front, ok bool) {
	if g.inFlight >= o.noisyAt {
		f.noise = g.inFlight
	}
	f.first, ok = g.visible.Min()
	return f, ok
}
