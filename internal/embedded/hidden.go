package embedded

import (
	"container/heap"
	"time"
)

type hiddenMessage struct {
	seq      uint64
	until    time.Time
	receives int
	index    int // in the heap
}

// hide keeps a message from being delivered until an instant.
func (q *Queue) hide(seq uint64, until time.Time) *hiddenMessage {
	hidden := q.bySeq[seq]
	if hidden == nil {
		hidden = &hiddenMessage{seq: seq, until: until}
		q.bySeq[seq] = hidden
		heap.Push(&q.hidden, hidden)
		return hidden
	}
	hidden.until = until
	heap.Fix(&q.hidden, hidden.index)
	return hidden
}

// hiddenMessages is a [heap.Interface], with the first to become visible on top.
type hiddenMessages []*hiddenMessage

func (m hiddenMessages) Len() int { return len(m) }

func (m hiddenMessages) Less(i, j int) bool {
	if m[i].until.Equal(m[j].until) {
		return m[i].seq < m[j].seq
	}
	return m[i].until.Before(m[j].until)
}

func (m hiddenMessages) Swap(i, j int) {
	m[i], m[j] = m[j], m[i]
	m[i].index = i
	m[j].index = j
}

func (m *hiddenMessages) Push(x any) {
	hidden := x.(*hiddenMessage)
	hidden.index = len(*m)
	*m = append(*m, hidden)
}

func (m *hiddenMessages) Pop() any {
	last := (*m)[len(*m)-1]
	*m = (*m)[:len(*m)-1]
	return last
}
