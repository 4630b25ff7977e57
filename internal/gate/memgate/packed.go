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

// pack appends state to b.
func pack(b []byte, state *gate.State) []byte {
	b = appendInts(b, int64(state.Until), state.Writes, int64(state.Latency), int64(len(state.Control)))
	b = append(b, state.Control...)
	b = appendInts(b, int64(len(state.Meters)))
	for i := range state.Meters {
		meter := &state.Meters[i]
		b = appendInts(b, int64(meter.ID), meter.Spent, int64(meter.FullAt), meter.BucketSum, int64(len(meter.Buckets)))
		for _, bucket := range meter.Buckets {
			b = appendInts(b, int64(state.Until-bucket.Until), bucket.Amount)
		}
	}
	for _, lease := range state.Leases {
		b = appendInts(b, int64(state.Until-lease.Until), int64(len(lease.ID)))
		b = append(b, lease.ID...)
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

// unpack fills in state, which must be empty.
func (p packed) unpack(state *gate.State) {
	state.Until = gate.Instant(p.int())
	state.Writes = p.int()
	state.Latency = time.Duration(p.int())
	state.Control = p.text()
	meters := int(p.int())
	state.Meters = slices.Grow(state.Meters, meters)[:meters]
	for i := range state.Meters {
		meter := &state.Meters[i]
		meter.ID = gate.MeterID(p.int())
		meter.Spent = p.int()
		meter.FullAt = gate.Instant(p.int())
		meter.BucketSum = p.int()
		buckets := int(p.int())
		meter.Buckets = slices.Grow(meter.Buckets, buckets)
		for range buckets {
			until := state.Until - gate.Instant(p.int())
			meter.Buckets = append(meter.Buckets, gate.Bucket{Until: until, Amount: p.int()})
		}
	}
	for p != "" {
		until := state.Until - gate.Instant(p.int())
		state.Leases = append(state.Leases, gate.Lease{Until: until, ID: p.text()})
	}
}

// int consumes a number.
func (p *packed) int() int64 {
	head := (*p)[:min(len(*p), binary.MaxVarintLen64)] // short enough to convert without allocating
	value, size := binary.Varint([]byte(head))
	*p = (*p)[size:]
	return value
}

// text consumes a length and that many bytes.
func (p *packed) text() string {
	n := p.int()
	text := strings.Clone(string((*p)[:n]))
	*p = (*p)[n:]
	return text
}
