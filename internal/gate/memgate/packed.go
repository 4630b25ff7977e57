package memgate

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// packed is a state as a row of varints, with instants counted back from the
// first, State.Until. It never leaves the process, so it has no version.
type packed string

// pack appends s to b.
func pack(b []byte, s *gate.State) []byte {
	b = appendInts(b, int64(s.Until), s.Writes, int64(s.Latency), int64(len(s.Control)))
	b = append(b, s.Control...)
	b = appendInts(b, int64(len(s.Meters)))
	for i := range s.Meters {
		m := &s.Meters[i]
		b = appendInts(b, int64(m.ID), m.Spent, int64(m.Full), m.Total, int64(len(m.Buckets)))
		for _, bucket := range m.Buckets {
			b = appendInts(b, int64(s.Until-bucket.Until), bucket.Amount)
		}
	}
	for _, l := range s.Leases {
		b = append(appendInts(b, int64(s.Until-l.Until), int64(len(l.ID))), l.ID...)
	}
	return b
}

func appendInts(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.AppendVarint(b, v)
	}
	return b
}

func (p packed) until() gate.Instant { return gate.Instant(p.int()) }

// unpack fills in s, which must be empty.
func (p packed) unpack(s *gate.State) {
	s.Until = gate.Instant(p.int())
	s.Writes = p.int()
	s.Latency = time.Duration(p.int())
	s.Control = p.text()
	meters := int(p.int())
	s.Meters = slices.Grow(s.Meters, meters)[:meters]
	for i := range s.Meters {
		m := &s.Meters[i]
		m.ID = gate.MeterID(p.int())
		m.Spent = p.int()
		m.Full = gate.Instant(p.int())
		m.Total = p.int()
		buckets := int(p.int())
		m.Buckets = slices.Grow(m.Buckets, buckets)
		for range buckets {
			m.Buckets = append(m.Buckets, gate.Bucket{Until: s.Until - gate.Instant(p.int()), Amount: p.int()})
		}
	}
	for p != "" {
		s.Leases = append(s.Leases, gate.Lease{Until: s.Until - gate.Instant(p.int()), ID: p.text()})
	}
}

// int consumes a number.
func (p *packed) int() int64 {
	v, n := binary.Varint([]byte((*p)[:min(len(*p), binary.MaxVarintLen64)]))
	*p = (*p)[n:]
	return v
}

// text consumes a length and that many bytes.
func (p *packed) text() string {
	n := p.int()
	text := strings.Clone(string((*p)[:n]))
	*p = (*p)[n:]
	return text
}
