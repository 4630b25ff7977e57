package redisgate

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A record is a key's value. Every number in it is a little-endian float64,
// which is what Lua computes in and reads fastest.
//
//	header   version, written at, writes, until, latency, bytes of control, bytes of leases
//	control  text
//	leases   each: until, bytes of id, id
//	meters   each, by id: id, spent, full, total, count, then count times: until, amount
const (
	recordVersion = 1
	numberSize    = 8
	// maxExact is the largest whole number that a float64 holds with all below it.
	maxExact = 1 << 53
)

var errNotARecord = errors.New("the value is not a record of limits: another program may be using the key")

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(min(n, maxExact))))
	}
	return b
}

func encode(state *gate.State, writtenAt gate.Instant) string {
	var leases []byte
	for _, lease := range state.Leases {
		leases = appendNumbers(leases, int64(lease.Until), int64(len(lease.ID)))
		leases = append(leases, lease.ID...)
	}

	b := appendNumbers(nil, recordVersion, int64(writtenAt), state.Writes, int64(state.Until), int64(state.Latency),
		int64(len(state.Control)), int64(len(leases)))
	b = append(b, state.Control...)
	b = append(b, leases...)

	byID := func(a, b gate.Meter) int { return cmp.Compare(a.ID, b.ID) }
	for _, meter := range slices.SortedFunc(slices.Values(state.Meters), byID) {
		b = appendNumbers(b, int64(meter.ID), meter.Spent, int64(meter.FullAt), meter.BucketSum, int64(len(meter.Buckets)))
		for _, bucket := range meter.Buckets {
			b = appendNumbers(b, int64(bucket.Until), bucket.Amount)
		}
	}
	return string(b)
}

// decode reads a record into state, reusing its arrays, and returns when the record
// was written. No record at all is an unused key.
func decode(record string, state *gate.State) (gate.Instant, error) {
	*state = gate.State{Meters: state.Meters[:0], Leases: state.Leases[:0]}
	if record == "" {
		return 0, nil
	}
	r := reader{rest: record}
	version := r.number()
	if version != recordVersion {
		const plausible = 1000 // text read as a number is tiny or huge
		if version > recordVersion && version < plausible {
			return 0, fmt.Errorf("the record has format %d, and this version of Sluice reads %d: upgrade it",
				version, recordVersion)
		}
		return 0, errNotARecord
	}

	writtenAt := gate.Instant(r.number())
	state.Writes = r.number()
	state.Until = gate.Instant(r.number())
	state.Latency = time.Duration(r.number())
	controlSize := r.number()
	leasesSize := r.number()
	state.Control = r.text(controlSize)

	leases := reader{rest: r.text(leasesSize)}
	for leases.rest != "" {
		until := gate.Instant(leases.number())
		idSize := leases.number()
		state.Leases = append(state.Leases, gate.Lease{Until: until, ID: leases.text(idSize)})
	}
	for r.rest != "" {
		state.Meters = slices.Grow(state.Meters, 1)[:len(state.Meters)+1]
		r.meter(&state.Meters[len(state.Meters)-1])
	}
	if r.short || leases.short {
		return 0, errNotARecord
	}
	return writtenAt, nil
}

// A reader consumes a record. If the record ends too soon it sets short, and gives
// zero values from then on.
type reader struct {
	rest  string
	short bool
}

func (r *reader) text(size int64) string {
	if size < 0 || size > int64(len(r.rest)) {
		r.rest = ""
		r.short = true
		return ""
	}
	text := r.rest[:size]
	r.rest = r.rest[size:]
	return text
}

func (r *reader) number() int64 {
	text := r.text(numberSize)
	if text == "" {
		return 0
	}
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(text))))
}

func (r *reader) meter(meter *gate.Meter) {
	meter.ID = gate.MeterID(r.number())
	meter.Spent = r.number()
	meter.FullAt = gate.Instant(r.number())
	meter.BucketSum = r.number()
	meter.Buckets = meter.Buckets[:0]
	for count := r.number(); count > 0 && !r.short; count-- {
		until := gate.Instant(r.number())
		meter.Buckets = append(meter.Buckets, gate.Bucket{Until: until, Amount: r.number()})
	}
}
