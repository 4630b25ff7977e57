package permit

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// callUntallied makes calls as a release that keeps no tally and no memo does.
func (e *editor) callUntallied(call string, n int) {
	e.Helper()
	own, shared := e.current.gateRefs(e.describe(call))
	for _, ref := range []gateRef{own, shared} {
		if ref.shared && len(ref.terms.Limits) == 0 {
			continue
		}
		c := control.Control{Terms: ref.terms, LimitsVersion: ref.limitsVersion}
		r := gate.Request{Limits: ref.terms.Limits, Cost: int64(n), Margin: ref.terms.Margin, Control: c.Encode()}
		if d, err := e.store.Acquire(e.Context(), ref.name, r, gate.At(e.now)); d.Verdict != gate.Granted {
			e.Fatalf("got %+v and %v", d, err)
		}
	}
}

func TestAnEditSoonAfterAnUpgradeCountsUntalliedCalls(t *testing.T) {
	const (
		allKeys = "{rate: 20/day, scope: api}"
		plain   = "limits: [50/second, " + allKeys + "]"
		daily   = "limits: [5/day, " + allKeys + "]"
	)
	// Key a makes 3 calls under the first fields, before the upgrade.
	for name, c := range map[string]struct {
		fields []string
		wait   time.Duration
		key    string
		want   int
	}{
		"no edit":                    {[]string{daily + ", keys: {z: {limits: [8/week]}}", daily + ", keys: {z: {limits: [8/week]}}"}, 0, "z", 8},
		"removed beside a key's":     {[]string{daily, "limits: [5/day]"}, 0, "c", 5},
		"reworded beside a key's":    {[]string{daily, "limits: [5/day, {rate: 1000/hour, scope: api}]"}, 0, "c", 5},
		"moved to the caller":        {[]string{plain, "limits: [5/day]"}, time.Hour, "a", 2},
		"moved to any key":           {[]string{plain, "limits: [5/day]"}, 0, "c", 2},
		"moved to a named key":       {[]string{plain, "limits: [50/hour], keys: {a: {limits: [8/day]}}"}, time.Hour, "a", 5},
		"raised and moved":           {[]string{plain, "limits: [5/day, {rate: 99/day, scope: api}]"}, time.Hour, "a", 2},
		"moved after the upgrade":    {[]string{plain, plain, "limits: [5/day]"}, time.Hour, "a", 1},
		"moved once the calls left":  {[]string{plain, plain, plain, "limits: [5/day]"}, 13 * time.Hour, "c", 5},
		"raised, a key named later":  {[]string{daily, "limits: [5/day, {rate: 99/day, scope: api}]", "limits: [5/day], keys: {c: {limits: [12/day]}}"}, time.Hour, "c", 12},
		"moved and moved back, once": {[]string{plain, "limits: [9/day]", "limits: [8/day]", plain}, time.Minute, "c", 15},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEditor(t)
			e.deployFields(c.fields[0])
			e.callUntallied("a GET /", 3)
			for i, fields := range c.fields[1:] {
				if i > 0 {
					e.call("d GET /", 1)
				}
				e.now = e.now.Add(c.wait)
				e.deployFields(fields)
			}
			e.expect(c.key+" GET /", c.want)
		})
	}
}

func TestAnUpgradeAfterAQuietSpellIsNoEdit(t *testing.T) {
	for _, perKey := range []string{monthly, "5000/month", "{rate: 5000/month, burst: 5000}"} {
		for _, allKeys := range []string{"50/day", "50/hour", "50/day, zone: UTC"} {
			e := newEditor(t)
			limits := perKey + ",{scope: api, rate: " + allKeys + "}"
			e.deploy(limits)
			for range 3 {
				e.callUntallied("a GET /", 30)
				e.now = e.now.Add(26 * time.Hour)
			}
			e.deploy(limits)
			e.expect("a GET /", 50)
		}
	}
}

func TestALimitThatMovesToAllKeysInAnUpgradeKeepsItsCalls(t *testing.T) {
	for before, after := range map[string]string{
		"10/day":            "10/day",
		"10/day, zone: UTC": "10/day",
		"10/hour":           "10/day",
		"10/week":           "10/day",
		"10/day, match: /x": "10/day",
		"10/day, burst: 11": "10/day, burst: 11", // the margin takes one
	} {
		e := newEditor(t)
		e.now = e.now.Add(time.Hour)
		e.deploy("{rate: " + before + "}")
		e.callUntallied("a GET /x", 6)
		e.deploy("{scope: api, rate: " + after + "}")
		e.expect("b GET /x", 4)
	}
}

func TestAFollowerAddsTalliesToAGateFromBeforeAnUpgrade(t *testing.T) {
	for _, after := range []string{"{rate: 10/day, zone: UTC}", "10/12h", "{rate: 10/day, algorithm: sliding-log}"} {
		e := newEditor(t)
		e.now = e.now.Add(time.Hour)
		e.joinAsFollower("50/hour,{rate: 20/day, scope: api}")
		e.callUntallied("a GET /", 1)
		e.call("a GET /", 5)
		e.now = e.now.Add(3 * time.Hour)
		e.deploy(after)
		e.expect("a GET /", 4)
	}
}
