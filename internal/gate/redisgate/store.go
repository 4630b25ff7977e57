// Package redisgate keeps gate state in Redis or Valkey.
//
// A key's whole state is one string. One script changes it, on the server's
// clock and in one round trip, and returns it; the pure decisions of package
// gate then explain what the script did. Nothing is sent twice, so a lost reply
// can waste quota but never credit it twice.
package redisgate

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/internal/gate"
)

// defaultPrefix starts the name of every key, unless the URL gives another.
const defaultPrefix = "sluice:"

// maxEntries bounds a sliding log and the leases. Each decision copies the
// record, and the server does nothing else meanwhile.
const maxEntries = 5000

// scratch holds states to decode into, since few callers want one back.
var scratch = sync.Pool{New: func() any { return new(gate.State) }}

// Store is a [gate.Store]. Its decisions are dated by the server's clock.
type Store struct {
	link         *link
	runner       runner
	prefix       string
	callersClock bool
}

// Open returns a store for a URL such as redis://host:6379/0, rediss:// for TLS,
// or valkey://. It fails only for a bad URL: it connects on first use, and again
// whenever that failed. A cluster is detected; docs/stores.md lists the options.
func Open(url string) (*Store, error) {
	target, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("the Redis URL: %w", err)
	}
	return newStore(&link{option: &target.option}, target.prefix), nil
}

// New returns a store on a client that stays the caller's to close. The client
// must have no ConnLifetime, which makes it send some commands twice.
func New(client valkey.Client) *Store {
	l := new(link)
	l.current.Store(&client)
	return newStore(l, defaultPrefix)
}

func newStore(l *link, prefix string) *Store {
	return &Store{link: l, runner: runner{link: l}, prefix: prefix}
}

// Close closes the connections that [Open] led to.
func (s *Store) Close() error {
	s.link.close()
	return nil
}

// UseCallersClock is for tests, before first use. It dates decisions by each
// method's now, and keeps keys for an hour of real time.
func (s *Store) UseCallersClock() { s.callersClock = true }

// Acquire implements [gate.Store].
func (s *Store) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	state := scratch.Get().(*gate.State)
	defer scratch.Put(state)
	p := s.plan(opTake, now, micros(r.LeaseFor), r.Concurrency, len(r.Limits)).take(&r, now)
	at, written, err := s.run(ctx, key, p, r.Control, r.Lease, state)
	if err != nil {
		return gate.Decision{}, err
	}
	d := gate.Decision{Verdict: gate.Granted, At: at}
	if !written {
		d = state.Decide(&r, at)
		if d.Verdict == gate.Granted && !state.Holds(r.Lease) {
			return gate.Decision{}, fmt.Errorf("redis: key %q: the script refused a request that has room", key)
		}
	}
	state.Describe(&d, &r)
	return d, nil
}

// Settle implements [gate.Store].
func (s *Store) Settle(ctx context.Context, key string, end gate.Settlement, now gate.Instant) error {
	p := s.plan(opSettle, now, int64(end.Latency), 0, len(end.Grant.Limits)).settle(&end, now)
	state := scratch.Get().(*gate.State)
	defer scratch.Put(state)
	_, _, err := s.run(ctx, key, p, "", end.Grant.Lease, state)
	return err
}

// Load implements [gate.Store].
func (s *Store) Load(ctx context.Context, key string, _ gate.Instant) (gate.State, error) {
	var state gate.State
	client, err := s.link.client(ctx)
	if err != nil {
		return state, err
	}
	record, err := (*client).Do(ctx, (*client).B().Get().Key(s.prefix+key).Build()).ToString()
	if err != nil && !valkey.IsValkeyNil(err) {
		return state, s.link.failed(client, err)
	}
	_, err = s.decode(key, record, &state)
	return state, err
}

// Amend implements [gate.Store].
func (s *Store) Amend(ctx context.Context, key string, a gate.Amendment, now gate.Instant) (string, error) {
	var state gate.State
	_, _, err := s.run(ctx, key, s.plan(opAmend, now, int64(a.Until), 0, 0), a.From, a.To, &state)
	return state.Control, err
}

// Replace implements [gate.Store].
func (s *Store) Replace(ctx context.Context, key string, next gate.State, now gate.Instant) (bool, error) {
	_, written, err := s.run(ctx, key, s.plan(opReplace, now, next.Writes, 0, 0), "", encode(&next, now), new(gate.State))
	return written, err
}

// Check implements [gate.Store].
func (s *Store) Check(limits []gate.Limit, concurrency int) error {
	if concurrency > maxEntries {
		return fmt.Errorf("a key in Redis holds at most %d leases, not %d", maxEntries, concurrency)
	}
	for _, l := range limits {
		if l.Algorithm == gate.SlidingLog && l.Amount > maxEntries {
			return fmt.Errorf("%s: a sliding-log in Redis holds at most %d calls: use sliding-window", l, maxEntries)
		}
	}
	return nil
}

func (s *Store) plan(op operation, now gate.Instant, value int64, concurrency, steps int) plan {
	if !s.callersClock {
		now = 0
	}
	const headerNumbers, stepNumbers = 4, 7
	p := make(plan, 0, (headerNumbers+steps*stepNumbers)*numberSize)
	return appendNumbers(p, int64(op), int64(now), value, int64(concurrency))
}

// run runs the script, and reads the key's state afterwards into state. The
// subject is a lease's id, an amendment's new control or a replacement's record.
func (s *Store) run(ctx context.Context, key string, p plan, control, subject string, state *gate.State) (at gate.Instant, written bool, err error) {
	reply, err := s.runner.run(ctx, s.prefix+key, [3]string{valkey.BinaryString(p), control, subject})
	if err != nil {
		return 0, false, err
	}
	if reply.IsString() {
		record, _ := reply.ToString()
		at, err = s.decode(key, record, state)
		return at, err == nil, err
	}
	pair, err := reply.ToArray()
	if err != nil || len(pair) != 2 {
		return 0, false, s.link.describe(errShape)
	}
	now, timeErr := pair[0].AsInt64()
	record, recordErr := pair[1].ToString()
	_, err = s.decode(key, record, state)
	return gate.Instant(now), false, errors.Join(timeErr, recordErr, err)
}

func (s *Store) decode(key, record string, state *gate.State) (gate.Instant, error) {
	writtenAt, err := decode(record, state)
	if err != nil {
		return 0, gate.Permanent(fmt.Errorf("redis: key %q: %w", s.prefix+key, err))
	}
	return writtenAt, nil
}
