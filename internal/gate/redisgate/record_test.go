package redisgate

import (
	"encoding/hex"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// sampleRecord reads testdata/record-v1.hex, which must never change.
func sampleRecord(t testing.TB) string {
	text, err := os.ReadFile("testdata/record-v1.hex")
	must(t, err)
	var record []byte
	for line := range strings.Lines(string(text)) {
		digits, _, _ := strings.Cut(line, "#")
		record, err = hex.AppendDecode(record, []byte(strings.TrimSpace(digits)))
		must(t, err)
	}
	return string(record)
}

func TestFormat1IsStillRead(t *testing.T) {
	at := gate.At(time.Date(2040, time.January, 2, 0, 0, 0, 0, time.UTC))
	r := request(t,
		gate.Limit{Amount: 5, Period: time.Minute},
		gate.Limit{Amount: 10, Period: 10 * time.Second, Algorithm: gate.TokenBucket})
	r.Control = "v1"
	want := gate.State{
		Control: "v1", Latency: 300 * time.Millisecond, Until: at.Add(time.Minute), Writes: 7,
		Leases: []gate.Lease{{ID: "call-1", Until: at.Add(10 * time.Second)}},
	}
	want.Meters = []gate.Meter{
		{ID: r.Limits[0].Meter, Spent: 9, BucketSum: 5, Buckets: []gate.Bucket{
			{Until: at.Add(20 * time.Second), Amount: 2}, {Until: at.Add(time.Minute), Amount: 3},
		}},
		{ID: r.Limits[1].Meter, Spent: 9, FullAt: at.Add(3 * time.Second)},
	}
	if record := encode(&want, at); record != sampleRecord(t) {
		t.Errorf("the state is now written as %x", record)
	}

	m, url := startMiniredis(t)
	must(t, m.Set("sluice:k", sampleRecord(t)))
	m.SetTime(at.Time())
	store := open(t, url)
	got, err := store.Load(t.Context(), "k", at)
	must(t, err)
	for _, l := range r.Limits {
		if !reflect.DeepEqual(got.Meter(l.Meter), want.Meter(l.Meter)) {
			t.Errorf("%s: read %+v, want %+v", l, got.Meter(l.Meter), want.Meter(l.Meter))
		}
	}
	got.Meters = nil
	want.Meters = nil
	if !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, want %+v", got, want)
	}
	if d := acquire(t, store, "k", r, gate.Full); d.Wait != 20*time.Second {
		t.Errorf("the wait is %v, want 20s", d.Wait)
	}
	m.SetTime(at.Time().Add(20 * time.Second))
	if d := acquire(t, store, "k", r, gate.Granted); d.Remaining != 1 {
		t.Errorf("%d remain, want 1", d.Remaining)
	}
}

func FuzzDecode(f *testing.F) {
	sample := sampleRecord(f)
	for size := 0; size <= len(sample); size += 5 {
		f.Add(sample[:size])
	}
	f.Add(sample)
	f.Fuzz(func(t *testing.T, record string) {
		var state gate.State
		at, err := decode(record, &state)
		if err == nil && record != "" && len(encode(&state, at)) != len(record) {
			t.Errorf("%x was read as %+v, which is of another size", record, state)
		}
	})
}
