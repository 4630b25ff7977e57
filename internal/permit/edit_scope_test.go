package permit

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

func TestEachKeyKeepsItsOwnCallsWhateverBecomesOfItsName(t *testing.T) {
	const allKeys = "limits: [50/second, {rate: 20/day, scope: api}]"
	for before, after := range map[string]string{
		allKeys: "limits: [50/hour], keys: {a: {limits: [8/day]}, z: {limits: [8/day]}}",
		allKeys + ", keys: {a: {limits: [5/second]}}":                                                             "limits: [50/hour], keys: {a: {limits: [8/day]}, z: {limits: [8/day]}}",
		"limits: [8/day, {rate: 20/day, scope: api}], keys: {a: {limits: [{rate: 50/day, match: /y}, 5/second]}}": "limits: [8/day]",
	} {
		e := newEditor(t)
		e.deployFields(before)
		e.call("a GET /", 3)
		e.now = e.now.Add(2 * time.Hour)
		e.deployFields(after)
		e.expect("a GET /", 5)
		e.expect("z GET /", 8)
	}
}

func TestAQuietSpellIsNoEdit(t *testing.T) {
	for _, limits := range []string{
		"{rate: 5000/month, zone: UTC},{rate: 10/4s, scope: api}",
		"{rate: 5000/day, zone: UTC},{rate: 10/hour, scope: api}",
		"5000/day,{rate: 10/day, match: /x, scope: api}",
	} {
		for _, start := range []func(*editor, string){(*editor).deploy, (*editor).joinAsFollower} {
			e := newEditor(t)
			start(e, limits)
			e.call("a GET /y", 10)
			e.now = e.now.Add(2 * time.Hour)
			if e.stored("api:books").Writes != 0 {
				t.Fatalf("under %s the API's gate is still there", limits)
			}
			start(e, limits)
			e.expect("b GET /x", 10)
		}
	}
}

func (e *editor) stored(name string) gate.State {
	e.Helper()
	state, err := e.store.Load(e.Context(), name, gate.At(e.now))
	if err != nil {
		e.Fatal(err)
	}
	return state
}

func TestAnAPIGateIsKeptNoLongerThanItsSpending(t *testing.T) {
	e := newEditor(t)
	for _, limits := range []string{"{rate: 2/second, scope: api}", "{rate: 3/second, scope: api}", "9/second,{rate: 3/second, scope: api}"} {
		e.deploy(limits)
		e.call("a GET /", 1)
		if kept := e.stored("api:books").Until.Sub(gate.At(e.now)); kept > 3*time.Second {
			t.Errorf("under %s it binds followers for %v", limits, kept)
		}
	}
}

func TestAnIdleKeysCallsMoveToTheAPIOnce(t *testing.T) {
	e := newEditor(t)
	e.deploy("{rate: 99/month, zone: UTC}")
	e.call("a GET /", 30)
	e.deploy("{rate: 20/day, scope: api}")
	e.expect("b GET /", 0)
	e.now = e.now.Add(72 * time.Hour)
	e.deploy("{rate: 20/day, scope: api}")
	e.expect("b GET /", 20)
}

func TestANewLimitOnAllKeysCountsEveryIdleKey(t *testing.T) {
	for name, newStore := range stores {
		t.Run(name, func(t *testing.T) {
			e := newEditor(t)
			e.store = newStore()
			e.deploy("10/day")
			for i := range 300 {
				e.call(fmt.Sprintf("key/%d GET /", i), 1)
				e.now = e.now.Add(time.Minute)
			}
			e.deploy("{rate: 307/day, scope: api}")
			e.expect("new GET /", 7)
		})
	}
}

// unlisted is a store that does not list its keys.
type unlisted struct{ gate.Store }

func TestALimitThatMovesFromKeysThatCannotBeListedStartsUsedUp(t *testing.T) {
	e := newEditor(t)
	e.store = unlisted{e.store}
	e.deploy("10/hour,{rate: 5/minute, scope: api}")
	e.expect("a GET /", 5) // a first start is no edit
	e.expectLogged("counts no earlier calls of idle keys")
	e.deploy("{rate: 20/hour, scope: api}")
	e.expect("b GET /", 0)
	e.expectLogged("starts used up")
	e.deploy("{rate: 23/hour, scope: api}")
	e.expect("b GET /", 3)
	e.now = e.now.Add(62 * time.Minute)
	e.expect("c GET /", 23)
}

func TestKeysThatCannotBeListedBlockNoOtherEdit(t *testing.T) {
	for before, after := range map[string]string{
		"{rate: 50/day, scope: api}":           "{rate: 20/month, scope: api}",
		"99/month,{rate: 50/day, scope: api}":  "99/month,{rate: 20/month, scope: api}",
		"90/minute,{rate: 50/day, scope: api}": "80/second,{rate: 20/month, scope: api}",
	} {
		e := newEditor(t)
		e.store = unlisted{e.store}
		e.deploy(before)
		e.call("a GET /", 3)
		e.deploy(after)
		e.expect("b GET /", 17)
		e.expectLogged("counts no earlier calls of idle keys")
	}
}

func TestAFollowersLimitNeverStartsUsedUp(t *testing.T) {
	e := newEditor(t)
	e.store = unlisted{e.store}
	e.deploy("10/day")
	e.call("a GET /", 1)
	e.joinAsFollower("{rate: 20/day, scope: api}")
	e.expect("b GET /", 20)
}

func TestARemovedLimitsTallyGoesThoughTheVersionStays(t *testing.T) {
	e := newEditor(t)
	for _, limits := range []string{"9/second,{rate: 1000/day, scope: api}", "9/second", "9/second"} {
		e.now = e.now.Add(20 * time.Hour)
		e.deploy(limits)
		e.current.LimitsVersion = SoleOwner
		e.call("a GET /", 1)
	}
	e.now = e.now.Add(5 * time.Hour)
	if state := e.stored("key:books/a"); state.Writes != 0 {
		t.Errorf("the gate is kept, with %s", state.Control)
	}
}

func TestTheProvidersCountHoldsBesideATally(t *testing.T) {
	e := newEditor(t)
	e.deploy("100/day,{rate: 9000/month, scope: api}")
	p, _, err := e.current.Acquire(t.Context(), e.describe("a GET /"))
	if err != nil {
		t.Fatal(err)
	}
	count := reply.Count{Remaining: 3, HasReset: true, Reset: time.Hour}
	e.current.Finish(t.Context(), p, &Report{Verdict: reply.Verdict{Outcome: reply.OK, Counts: []reply.Count{count}}})
	e.expect("a GET /", 3)
}

// stalled is a store whose listing of the API "books" takes until its context ends.
type stalled struct{ gate.Store }

func (stalled) Names(ctx context.Context, prefix string) ([]string, error) {
	if prefix == "key:books/" {
		<-ctx.Done()
	}
	return nil, ctx.Err()
}

func TestListingOneAPIsKeysHoldsUpNoOtherAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEditor(t)
		e.store = stalled{e.store}
		e.deploy("{rate: 10/day, scope: api}")
		books := e.describe("a GET /")
		go func() { _, _, _ = e.current.Acquire(t.Context(), books) }()
		synctest.Wait()
		e.plain = e.request("", e.limits)
		e.plain.API.Name = "mail"
		e.expect("a GET /", 10)
	})
}

func TestALimitMovesToAllKeysBesideOneThatForgets(t *testing.T) {
	for _, forgets := range []string{"1000/day, zone: UTC", "30000/month, zone: UTC", "1000/day, burst: 100"} {
		e := newEditor(t)
		e.now = time.Date(2040, 1, 31, 22, 0, 0, 0, time.UTC)
		e.deploy("10/day,{scope: api, rate: " + forgets + "}")
		e.call("a GET /", 6)
		e.now = e.now.Add(3 * time.Hour)
		e.deploy("{rate: 10/day, scope: api},{scope: api, rate: " + forgets + "}")
		e.expect("b GET /", 4)
	}
}

// forgetful lists no key, as an index that lags.
type forgetful struct{ gate.Store }

func (forgetful) Names(context.Context, string) ([]string, error) { return nil, nil }

func TestKeysWithWorkCountBeforeTheStoreListsThem(t *testing.T) {
	e := newEditor(t)
	e.store = forgetful{e.store}
	e.deploy("10/day")
	e.call("a GET /", 6)
	e.deploy("{rate: 10/day, scope: api}")
	e.current.BusyKeys = func(context.Context, string) ([]string, error) { return []string{"a"}, nil }
	e.expect("b GET /", 4)
}

func TestAFollowersNewLimitStartsFromTheStoredOnes(t *testing.T) {
	const allKeys = "{rate: 20/day, scope: api}"
	for _, c := range []struct {
		stored, own, call string
		want              int
	}{
		{"{rate: 10/day, match: /x/*}", "{rate: 10/day, match: /x/* /y/*}", "a GET /y/1", 4},
		{"{rate: 10/day, match: /x/*}", "{rate: 10/day, match: /y/*}", "a GET /y/1", 10},
		{"10/day", "{rate: 10/day, scope: api}", "b GET /", 4},
		{"10/day,{rate: 50/minute, scope: api}", "{rate: 10/day, scope: api}", "b GET /", 4},
		{allKeys, "10/day", "a GET /", 4},
		{allKeys, "10/week", "a GET /", 4},
		{allKeys, "10/day", "b GET /", 10},
	} {
		for _, start := range []func(*editor, string){(*editor).deploy, (*editor).joinAsFollower} {
			e := newEditor(t)
			start(e, c.stored)
			e.call("a GET /x/1", 6)
			e.joinAsFollower(c.own)
			e.call(c.call, 1)
			e.joinAsFollower(c.own) // a restart counts nothing twice
			e.expect(c.call, c.want-1)
		}
	}
}

func TestAKeysTalliesFitBesideItsLimitsInDynamoDB(t *testing.T) {
	var limits []string
	for i := range 12 {
		limits = append(limits, fmt.Sprintf("{rate: 9999/%dm, burst: 9999}", i+1), fmt.Sprintf("{rate: 9999/%dm, scope: api}", i+1))
	}
	e := newEditor(t)
	e.store = newTable()
	e.deployFields("concurrency: 100, limits: [" + strings.Join(limits, ",") + "]")
	for _, wait := range []time.Duration{time.Second, time.Hour} { // the hour leaves all marks and leases to remove
		for range 70 {
			e.now = e.now.Add(wait)
			if e.call("a GET /", 1) != 1 {
				t.Fatal("a call was refused")
			}
		}
	}
}
