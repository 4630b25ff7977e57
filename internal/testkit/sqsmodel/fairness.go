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

// line decides which visible message is received next.
type line struct {
	noisyAt int
	groups  map[string]*group
	fronts  *btree.BTreeG[front]
}

func newLine(noisyAt int) line {
	ahead := func(a, b front) bool {
		return a.noise < b.noise || a.noise == b.noise && visibleSooner(a.first, b.first)
	}
	return line{noisyAt: noisyAt, groups: map[string]*group{}, fronts: btree.NewG(treeDegree, ahead)}
}

func (l *line) next() *message {
	f, _ := l.fronts.Min()
	return f.first
}

// note records that m has entered (+1) or is leaving (-1) its state.
func (l *line) note(m *message, change int) {
	if m.state == delayed || m.state == inFlight && m.group == "" {
		return
	}
	g := l.groups[m.group]
	if g == nil {
		g = &group{visible: btree.NewG(treeDegree, visibleSooner)}
		l.groups[m.group] = g
	}
	if f, ok := l.front(g); ok {
		l.fronts.Delete(f)
	}
	switch {
	case m.state == inFlight:
		g.inFlight += change
	case change > 0:
		g.visible.ReplaceOrInsert(m)
	default:
		g.visible.Delete(m)
	}
	if f, ok := l.front(g); ok {
		l.fronts.ReplaceOrInsert(f)
	} else if g.inFlight == 0 && m.group != "" {
		delete(l.groups, m.group)
	}
}

func (l *line) front(g *group) (f front, ok bool) {
	if g.inFlight >= l.noisyAt {
		f.noise = g.inFlight
	}
	f.first, ok = g.visible.Min()
	return f, ok
}
