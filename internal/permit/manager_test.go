package permit

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/reply"
)

// A fleet is workers on one store and one clock that moves only when the test moves it.
type fleet struct {
	*testing.T
	store gate.Store
	now   time.Time
}

func newFleet(t *testing.T) *fleet {
	return &fleet{t, memgate.New(), time.Date(2040, 1, 2, 0, 0, 0, 0, time.UTC)}
}

func (f *fleet) worker(name string, limitsVersion gate.Instant) *Manager {
	return New(Options{Store: f.store, Now: func() time.Time { return f.now }, Log: slog.New(slog.DiscardHandler), Name: name, LimitsVersion: limitsVersion})
}

func (f *fleet) request(key, fields string) *Request {
	f.Helper()
	c, err := config.Parse("sluice.yaml", []byte("apis: {books: {url: https://api.invalid, "+fields+"}}"))
	if err != nil {
		f.Fatal(err)
	}
	api := c.APIs["books"]
	return &Request{
		API: api, Key: key, MaxDuration: api.Timeout, Shared: control.Terms{Limits: api.Shared, Margin: api.Margin},
		Own: control.Terms{Limits: api.PerKey.Limits, Concurrency: api.PerKey.Concurrency, Margin: api.Margin},
	}
}

// drain takes permits until one is refused, and checks how many and why.
func (f *fleet) drain(manager *Manager, req *Request, want int, cause Cause) (permits []*Permit) {
	f.Helper()
	for len(permits) <= want {
		p, refusal, err := manager.Acquire(f.Context(), req)
		if err != nil {
			f.Fatal(err)
		}
		if refusal != nil {
			if len(permits) != want || refusal.Cause != cause {
				f.Fatalf("%d permits and then %+v, want %d and then %q", len(permits), refusal, want, cause)
			}
			return permits
		}
		permits = append(permits, p)
	}
	f.Fatalf("more than %d permits", want)
	return nil
}

func TestNewerLimitsReplaceOlderOnesAndKeepWhatWasSpent(t *testing.T) {
	f := newFleet(t)
	f.drain(f.worker("old", 1), f.request("", "limits: [5/minute, 100/day]"), 5, LimitFull)
	f.drain(f.worker("new", 2), f.request("", "limits: [8/minute, 100/day]"), 3, LimitFull)
	f.now = f.now.Add(2 * time.Minute)
	f.drain(f.worker("straggler", 1), f.request("", "limits: [20/minute, 100/day]"), 8, LimitFull)
}

func TestAFollowerKeepsBothTheStoredLimitsAndItsOwn(t *testing.T) {
	f := newFleet(t)
	f.drain(f.worker("stack", 1), f.request("", "limits: [5/minute, 100/day]"), 5, LimitFull)
	for limit, want := range map[string]int{"50/minute": 5, "2/minute": 2} {
		f.now = f.now.Add(2 * time.Minute)
		f.drain(f.worker("follower", 0), f.request("", "limits: ["+limit+", 100/day]"), want, LimitFull)
	}
}

func TestALeaseIsFreedUnlessTheAPIMayStillBeWorking(t *testing.T) {
	f := newFleet(t)
	manager := f.worker("worker", 1)
	req := f.request("", "concurrency: 1")
	manager.Finish(t.Context(), f.drain(manager, req, 1, Concurrency)[0], &Report{Verdict: reply.Verdict{Outcome: reply.OK}})
	p := f.drain(manager, req, 1, Concurrency)[0]
	manager.Finish(t.Context(), p, &Report{Verdict: reply.Verdict{Outcome: reply.Retry}, StillOpen: true})
	f.now = p.Ends.Add(-time.Microsecond).Time()
	f.drain(manager, req, 0, Concurrency)
	f.now = p.Ends.Time()
	f.drain(manager, req, 1, Concurrency)
}

func TestAPermitLivesForHalfTheMarginOrIsDatedAhead(t *testing.T) {
	f := newFleet(t)
	manager := f.worker("worker", 1)
	req := f.request("", "limits: [60/minute]")
	for i, step := range []struct {
		delay time.Duration
		valid bool
	}{{125 * time.Millisecond, true}, {time.Second, false}, {time.Second, false}, {time.Second, true}, {time.Minute, false}} {
		p, _, err := manager.Acquire(t.Context(), req)
		f.now = f.now.Add(step.delay)
		if err != nil || manager.Valid(p) != step.valid {
			t.Errorf("permit %d, after %v: %v, want valid: %v", i, step.delay, err, step.valid)
		}
	}
}

func TestAnExcusedWaitVoidsItsPermitButPadsNoOther(t *testing.T) {
	f := newFleet(t)
	manager := f.worker("worker", 1)
	req := f.request("", "limits: [60/minute]")
	const tokenWait = 11 * time.Second
	for _, handshake := range []time.Duration{0, time.Second} {
		var last *Permit
		for range 5 {
			p, _, err := manager.Acquire(t.Context(), req)
			if err != nil {
				t.Fatal(err)
			}
			f.now = f.now.Add(tokenWait + handshake)
			p.ExcludeWait(tokenWait)
			if manager.Valid(p) {
				t.Error("an old permit is valid")
			}
			last = p
		}
		if last.Lead < handshake || last.Lead > 2*handshake {
			t.Errorf("after handshakes of %v, a permit is dated %v ahead", handshake, last.Lead)
		}
	}
}

func TestOnlyOneWorkerProbesAnOpenBreaker(t *testing.T) {
	f := newFleet(t)
	first := f.worker("first", 1)
	second := f.worker("second", 1)
	req := f.request("", "limits: [5/minute]")
	for i, p := range f.drain(first, req, 5, LimitFull) {
		p.Request.Caller = strconv.Itoa(i)
		first.Finish(t.Context(), p, &Report{Verdict: reply.Verdict{Outcome: reply.Retry, Fault: reply.Outage}})
	}
	f.drain(second, req, 0, BreakerOpen)
	f.now = f.now.Add(5 * time.Minute)
	probe := f.drain(second, req, 1, Probing)[0]
	f.drain(first, req, 0, Probing)
	second.Finish(t.Context(), probe, &Report{Verdict: reply.Verdict{Outcome: reply.OK}})
	f.now = f.now.Add(freshFor)
	f.drain(first, req, 4, LimitFull)
}

func TestAForecastSpendsNothing(t *testing.T) {
	f := newFleet(t)
	manager := f.worker("worker", 1)
	req := f.request("", "limits: [5/minute]")
	now := gate.At(f.now)
	forecast, err := manager.Forecast(t.Context(), req, 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	forecast.Book(req, 5, now)
	if at, refusal := forecast.Earliest(req, now); at.Sub(now) > 60600*time.Millisecond || at.Sub(now) < 60250*time.Millisecond || refusal.Reason != "the limit of 5/minute" {
		t.Errorf("the next call is in %v, after %+v", at.Sub(now), refusal)
	}
	f.drain(manager, req, 5, LimitFull)
}

type noAPIGate struct{ gate.Store }

func (s noAPIGate) Load(ctx context.Context, key string, now gate.Instant) (gate.State, error) {
	if strings.HasPrefix(key, "api:") {
		return gate.State{}, errors.New("out of reach")
	}
	return s.Store.Load(ctx, key, now)
}

// The pump hands a forecast on as the sibling of others, so half of one would panic.
func TestAForecastIsWholeOrAbsent(t *testing.T) {
	f := newFleet(t)
	f.store = noAPIGate{f.store}
	if forecast, err := f.worker("pump", 1).Forecast(t.Context(), f.request("a", "limits: [5/minute]"), 0, nil); forecast != nil || err == nil {
		t.Errorf("got %v, %v", forecast, err)
	}
}

func TestOurOwnMachinesFaultsNeverOpenTheBreaker(t *testing.T) {
	f := newFleet(t)
	manager := f.worker("only", 1)
	req := f.request("", "limits: [20/minute]")
	for i, p := range f.drain(manager, req, 20, LimitFull) {
		p.Request.Caller = strconv.Itoa(i)
		manager.Finish(t.Context(), p, &Report{Verdict: reply.ReadError(reply.ErrLocal, true)})
	}
	f.now = f.now.Add(2 * time.Minute)
	f.drain(manager, req, 20, LimitFull)
}

func TestABacklogLosesUnderAHundredthOfAWindow(t *testing.T) {
	const cycles = 10
	f := newFleet(t)
	manager := f.worker("worker", 1)
	req := f.request("", "limits: [60/minute]")
	began := f.now
	for granted := 0; granted <= 60*cycles; {
		p, refusal, err := manager.Acquire(t.Context(), req)
		switch {
		case err != nil:
			t.Fatal(err)
		case p != nil:
			granted++
			f.now = f.now.Add(50 * time.Millisecond)
		default:
			f.now = refusal.Until.Time()
		}
	}
	cycle := f.now.Sub(began) / cycles
	if cycle < 60250*time.Millisecond || cycle > 60600*time.Millisecond {
		t.Errorf("the quota came back every %v", cycle)
	}
}

// The worker that takes a stored permit back may be of a release that knows only the usual buckets.
func TestAStoredPermitIsRefundedFromItsOwnBucket(t *testing.T) {
	f := newFleet(t)
	req := f.request("", "limits: [1/minute]")
	req.Tracked = true
	text, err := json.Marshal(f.drain(f.worker("issuer", 1), req, 1, LimitFull)[0])
	if err != nil {
		t.Fatal(err)
	}
	var stored Permit
	if err := json.Unmarshal(text, &stored); err != nil {
		t.Fatal(err)
	}
	stored.Request.API = req.API
	other := f.worker("other", 1)
	other.Refund(t.Context(), &stored)
	f.drain(other, req, 1, LimitFull)
}
