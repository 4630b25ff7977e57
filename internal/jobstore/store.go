// Package jobstore keeps what the engine must remember: a record of each job, the
// lines and the jobs parked in them, operators' orders, and small shared notes.
//
// Every value is JSON with a format version, on a [kv.Store].
package jobstore

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
)

const format = 1

// only is the Sort of an item that is alone in its Part.
const only = "-"

// A Store may keep each kind of thing on a shelf of its own.
type Store struct {
	Records kv.Store
	// Lines holds lines, parked jobs and orders: all that belongs to one queue.
	Lines  kv.Store
	Values kv.Store
	Now    func() time.Time

	ticks Ticks
}

// New returns a ledger that keeps everything on one shelf.
func New(s kv.Store, now func() time.Time) *Store {
	return &Store{Records: s, Lines: s, Values: s, Now: now}
}

func (l *Store) now() gate.Instant { return gate.At(l.Now()) }

// nextRev follows the clock, so that an item that was dropped and made again
// repeats no revision.
func (l *Store) nextRev(rev int64) int64 { return max(rev+1, int64(l.ticks.Next(l.now(), 1))) }

// Ticks hands out instants that never repeat or go back, even if the clock does.
type Ticks struct{ next atomic.Int64 }

// Next returns the first of n instants in a row, at now or as soon after as can be.
func (t *Ticks) Next(now gate.Instant, n int) gate.Instant {
	for {
		next := t.next.Load()
		if first := max(next, int64(now)); t.next.CompareAndSwap(next, first+int64(n)) {
			return gate.Instant(first)
		}
	}
}

// version is embedded in every stored value.
type version struct {
	Format int `json:"v"`
}

func (v *version) stored() *version { return v }

type value interface{ stored() *version }

func encode(v value) []byte {
	v.stored().Format = format
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // values are plain data, and their raw JSON was checked on the way in
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// decode leaves v as it is if the item is missing.
func decode(it kv.Item, v value) error {
	if it.Rev == 0 {
		return nil
	}
	if err := json.Unmarshal(it.Value, v); err != nil {
		return fmt.Errorf("reading %s: %w", it.Partition, err)
	}
	if f := v.stored().Format; f > format {
		return fmt.Errorf("%s has format %d, and this release reads up to %d: upgrade", it.Partition, f, format)
	}
	return nil
}

// join makes a Part from a kind and any text.
func join(kind string, fields ...string) string {
	for i, field := range fields {
		fields[i] = url.PathEscape(field)
	}
	return kind + "#" + strings.Join(fields, "/")
}

// split undoes join, if part is of that kind and has n fields.
func split(kind, part string, n int) ([]string, bool) {
	rest, ok := strings.CutPrefix(part, kind+"#")
	fields := strings.Split(rest, "/")
	if !ok || len(fields) != n {
		return nil, false
	}
	for i, field := range fields {
		fields[i], _ = url.PathUnescape(field) // join escaped it
	}
	return fields, true
}
