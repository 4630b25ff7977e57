package permit

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

func TestAnEditLeavesExactlyWhatWasNotSpent(t *testing.T) {
	const (
		x          = "a GET /x/1"
		y          = "a GET /y/1"
		z          = "a GET /z/1"
		onX        = "{rate: 10/day, match: /x/*}"
		onY        = "{rate: 10/day, match: /y/*}"
		onBoth     = "{rate: 20/day, match: /x/* /y/*}"
		allKeys    = "{rate: 20/day, scope: api}"
		looser     = "{rate: 99/day, scope: api}"
		quiet      = "{rate: 5000/month, zone: UTC},{rate: 10/4s, scope: api}"
		asManyAsOK = 100
	)
	// Each step deploys its limits, if it has any, waits, and makes calls. The last
	// makes as many as it may, which must be n.
	type step struct {
		limits string
		wait   time.Duration
		call   string
		n      int
	}
	for name, steps := range map[string][]step{
		"widened":                         {{onX, 0, x, 6}, {onBoth, 0, y, 14}},
		"widened to all":                  {{onX, 0, x, 6}, {"10/day", 0, z, 4}},
		"all keys, beside a longer one":   {{"100/day", 0, x, 6}, {"100/day,{rate: 10/hour, scope: api}", 0, "b GET /x/1", 4}},
		"raised, and a key's added later": {{allKeys, 0, x, 10}, {looser, 0, x, 1}, {"5/day," + looser, 0, "b GET /x/1", 5}},
		"narrowed":                        {{"10/day", 0, x, 6}, {onX, 0, x, 4}},
		"reworded":                        {{onX, 0, x, 6}, {"{rate: 10/day, match: GET /X/*}", 0, x, 4}},
		"split":                           {{onBoth, 0, x, 6}, {onX + "," + onY, 0, y, 4}},
		"merged":                          {{onX + "," + onY, 0, x, 6}, {"", 0, y, 3}, {onBoth, 0, x, 11}},
		"merged beside all":               {{onX + "," + onY + ",99/day", 0, x, 6}, {"", 0, z, 30}, {onBoth + ",99/day", 0, x, 14}},
		"beside a short one":              {{onX + ",50/minute", 0, x, 6}, {onBoth + ",50/minute", 0, x, 14}},
		"two on one match":                {{onX + ",{rate: 9/hour, match: /x/*}", 0, x, 6}, {onBoth, 0, x, 14}},
		"unrelated":                       {{onX, 0, x, 10}, {onX + "," + onY, 0, y, 10}},
		"another method":                  {{"{rate: 10/day, match: GET}", 0, x, 10}, {"{rate: 10/day, match: POST}", 0, "a POST /x/1", 10}},
		"to an exception":                 {{onX, 0, x, 6}, {"{rate: 10/day, except: /y/*}", 0, z, 4}},
		"to its own opposite":             {{onX, 0, x, 6}, {"{rate: 10/day, except: /x/*}", 0, z, 10}},
		"a longer period":                 {{"10/hour", 0, x, 6}, {"10/week", 0, x, 4}},
		"a shorter period":                {{"10/day", 0, x, 6}, {"10/hour", 0, x, 4}},
		"and long ago":                    {{"10/day", 0, x, 6}, {"10/hour", 2 * time.Hour, x, 10}},
		"a zone":                          {{"{rate: 10/day, zone: UTC}", 0, x, 6}, {"{rate: 10/day, zone: Asia/Tokyo}", 0, x, 4}},
		"to a log":                        {{"10/day", 0, x, 6}, {"{rate: 10/day, algorithm: sliding-log}", 0, x, 4}},
		"to a bucket":                     {{"10/day", 0, x, 6}, {"{rate: 10/day, burst: 11}", 0, x, 4}}, // the margin takes one
		"from a bucket":                   {{"{rate: 24/day, burst: 5}", 0, x, 4}, {"", 2 * time.Hour, x, 2}, {"24/day", 0, x, 18}},
		"a renamed cost":                  {{"{rate: 10/day, counts: tokens}", 0, x, 6}, {"{rate: 10/day, counts: units}", 0, x, 4}},
		"calls to a cost":                 {{"10/day,50/minute", 0, x, 6}, {"{rate: 10/day, counts: units},50/minute", 0, x, 4}},
		"another cost":                    {{"{rate: 10/day, counts: tokens, match: /x/*}", 0, x, 10}, {"{rate: 10/day, counts: tokens, match: /x/*},{rate: 5/day, counts: units}", 0, y, 5}},
		"put back":                        {{"10/day,50/minute", 0, x, 4}, {"50/minute", 0, x, 3}, {"10/day,50/minute", 0, x, 3}},
		"put back later":                  {{"10/day,50/minute", 0, x, 4}, {"50/minute", time.Hour, x, 3}, {"10/day,50/minute", time.Hour, x, 3}},
		"put back changed":                {{onX, 0, x, 4}, {"50/minute", time.Hour, x, 3}, {"40/10s", time.Hour, x, 2}, {onBoth, time.Hour, x, 11}},
		"key to api":                      {{"10/day", 0, x, 6}, {"", 0, "b GET /", 7}, {allKeys, 0, "c GET /", 7}},
		"api added":                       {{"10/day", 0, x, 6}, {"", 0, "b GET /", 7}, {"10/day," + allKeys, 0, "c GET /", 7}},
		"api to key":                      {{allKeys, 0, x, 6}, {"10/day", 0, x, 4}},
		"api to an unseen":                {{allKeys, 0, x, 6}, {"10/day", 0, "c GET /", 10}},
		"key, api, key":                   {{"10/day", 0, x, 4}, {allKeys, 0, x, 3}, {"10/day", 0, x, 3}},
		"api, key, api":                   {{allKeys, 0, x, 4}, {"10/day", 0, x, 3}, {allKeys, 0, x, 13}},
		"tokens to calls":                 {{"{rate: 100000/day, counts: tokens}", 0, x, 6}, {"10/day", 0, x, 10}},
		"tokens to another thing":         {{"{rate: 5000/day, counts: tokens}", 0, x, 6}, {"{rate: 10/minute, counts: units}", 0, x, 10}},
		"calls to a cost of a week":       {{"10/day", 0, x, 6}, {"{rate: 10/week, counts: units}", 0, x, 4}},
		"to key beside a looser api":      {{allKeys, 0, x, 6}, {"10/day," + looser, 0, x, 4}},
		"a match to key beside api":       {{"{rate: 10/day, match: /x/*, scope: api}", 0, x, 6}, {onX + "," + looser, 0, x, 4}},
		"a bucket to key beside api":      {{"{rate: 10/day, burst: 11, scope: api}", 0, x, 6}, {"10/day,{rate: 99/day, burst: 99, scope: api}", 0, x, 4}},
		"to key, idle, api again":         {{allKeys, 0, x, 6}, {"10/day", 0, "b GET /", 1}, {"10/day," + looser, 0, x, 4}},
		"not others' later calls":         {{allKeys, 0, x, 2}, {"10/day," + looser, 0, x, 8}, {"", time.Hour, "c GET /", 10}},
		"nor after the period":            {{allKeys, 0, x, 2}, {"10/day," + looser, 0, x, 1}, {"", 23 * time.Hour, "b GET /", 5}, {"", 2 * time.Hour, "c GET /", 10}},
		"key added beside api":            {{allKeys, 0, x, 6}, {"10/day," + allKeys, 0, "c GET /", 10}},
		"key added, api tighter":          {{looser, 0, x, 6}, {"10/day," + allKeys, 0, "c GET /", 10}},
		"api loosened":                    {{"10/day," + allKeys, 0, x, 10}, {"10/day," + looser, 0, "c GET /", 10}},
		"key added, api removed":          {{allKeys, 0, x, 6}, {"10/day," + allKeys, 0, x, 1}, {"10/day", 0, "c GET /", 10}},
		"api, two keys, api":              {{allKeys, 0, x, 5}, {"20/day", 0, x, 1}, {"", 0, "b GET /", 2}, {"", 0, "c GET /", 3}, {allKeys, 0, "c GET /", 9}},
		"a quiet api and no edit":         {{quiet, 0, x, 10}, {quiet, 48 * time.Hour, x, 10}},
		"key added, the caller":           {{allKeys, 0, x, 6}, {"10/day," + allKeys, 0, x, 4}},
		"to key in two edits":             {{allKeys, 0, x, 6}, {"10/day," + allKeys, 0, "b GET /", 1}, {"10/day", 0, x, 4}},
		"to key, each its own":            {{allKeys, 0, x, 6}, {"", 0, "b GET /", 7}, {"10/day", 0, "b GET /", 3}},
		"to key, another shape":           {{allKeys, 0, x, 6}, {"", 0, "b GET /", 7}, {"{rate: 10/week, match: /x/*}", time.Hour, x, 4}},
		"to key, a renamed cost":          {{"{rate: 10/day, counts: tokens, scope: api}", 0, x, 6}, {"{rate: 10/day, counts: units}", 0, x, 4}},
		"to key, beside a fixed day":      {{"{rate: 50/day, zone: UTC}," + allKeys, 22 * time.Hour, x, 6}, {"10/day", 2 * time.Hour, x, 4}},
		"to key, only the match":          {{"50/day,{rate: 20/day, match: /x/*, scope: api}", 0, x, 6}, {"", 0, y, 9}, {"50/day," + onX, 0, x, 4}},
		"api removed, key added later":    {{allKeys, 0, x, 6}, {"50/second", time.Hour, x, 1}, {"10/day", time.Hour, x, 3}},
		"api widened":                     {{"{rate: 10/day, match: /x/*, scope: api}", 0, x, 6}, {allKeys, 0, "b GET /", 14}},
		"api, one key edited, api":        {{allKeys, 0, x, 5}, {"", 0, "b GET /", 4}, {"10/day", 0, x, 3}, {allKeys, 0, "c GET /", 8}},
		"api beside a fixed month":        {{"{rate: 99/month, zone: UTC}", 0, x, 6}, {"{rate: 99/month, zone: UTC},{rate: 10/hour, scope: api}", 0, "b GET /", 4}},
		"api beside a bucket":             {{"{rate: 24/day, burst: 9}", 0, x, 6}, {"{rate: 24/day, burst: 9},{rate: 10/hour, scope: api}", 0, "b GET /", 4}},
		"api back after its gate expired": {{"99/day,{rate: 9/minute, scope: api}", 0, x, 1}, {"99/day", 48 * time.Hour, x, 6}, {"99/day,{rate: 9/minute, scope: api}", 0, "b GET /", 3}},
		"a burst lowered and raised":      {{"{rate: 10/day, burst: 11}", 0, x, 6}, {"{rate: 10/day, burst: 2}", 0, x, 0}, {"{rate: 10/day, burst: 11}", 0, x, 4}},
		"to a small bucket, then raised":  {{"10/day", 0, x, 6}, {"{rate: 10/day, burst: 2}", 0, x, 0}, {"{rate: 10/day, burst: 11}", 0, x, 4}},
		"and raised in steps":             {{"10/day", 0, x, 6}, {"{rate: 10/day, burst: 2}", 0, x, 0}, {"{rate: 10/day, burst: 4}", 0, x, 0}, {"{rate: 20/day, burst: 11}", 0, x, 4}},
		"to api's small bucket, raised":   {{"10/day", 0, x, 6}, {"{rate: 10/day, burst: 2, scope: api}", 0, x, 0}, {"{rate: 10/day, burst: 11, scope: api}", 0, "b GET /", 4}},
		"api removed":                     {{"10/day," + allKeys, 0, x, 10}, {"10/day", 0, "c GET /", 10}},
		"api reworded":                    {{"10/day," + allKeys, 0, x, 10}, {"{rate: 10/day, zone: UTC},{rate: 30/day, zone: UTC, scope: api}", 0, "c GET /", 10}},
	} {
		for storeName, newStore := range stores {
			t.Run(name+" in "+storeName, func(t *testing.T) {
				e := newEditor(t)
				e.store = newStore()
				e.now = e.now.Add(time.Hour) // clear of midnight
				for i, s := range steps {
					if s.limits != "" {
						e.deploy(s.limits)
					}
					e.now = e.now.Add(s.wait)
					tries := s.n
					if i == len(steps)-1 {
						tries = asManyAsOK
					}
					if got := e.call(s.call, tries); got != s.n {
						t.Fatalf("step %d: %d calls, want %d", i, got, s.n)
					}
				}
			})
		}
	}
}

func TestAForcedResumeForgetsNoRemovedLimit(t *testing.T) {
	e := newEditor(t)
	e.deploy("10/day")
	e.call("a GET /x", 6)
	e.deploy("50/minute")
	e.call("a GET /x", 1)
	if err := e.current.Reopen(t.Context(), e.describe("a GET /x")); err != nil {
		t.Fatal(err)
	}
	e.now = e.now.Add(time.Hour)
	e.deploy("{rate: 10/day, match: /x}")
	if got := e.call("a GET /x", 10); got != 3 {
		t.Errorf("%d calls, want 3", got)
	}
}

func TestTheProvidersCountOutlastsAnEdit(t *testing.T) {
	for _, next := range []string{"100/day", "200/day", "100/day,50/minute", "{rate: 100/day, zone: UTC}", "{rate: 100/day, except: /z/*}", "{rate: 100/day, scope: api}"} {
		e := newEditor(t)
		e.deploy("100/day")
		p, _, err := e.current.Acquire(t.Context(), e.describe("a GET /x"))
		if err != nil {
			t.Fatal(err)
		}
		count := reply.Count{Remaining: 3, HasReset: true, Reset: time.Hour}
		e.current.Finish(t.Context(), p, &Report{Verdict: reply.Verdict{Outcome: reply.OK, Counts: []reply.Count{count}}})
		e.deploy(next)
		if got := e.call("a GET /x", 10); got != 3 {
			t.Errorf("under %s: %d calls where the API had 3 left", next, got)
		}
		e.now = e.now.Add(time.Hour + time.Second)
		if got := e.call("a GET /x", 10); got != 10 {
			t.Errorf("under %s: %d calls after the reset", next, got)
		}
	}
}

func TestAFollowerKeepsALimitOnAllKeysThatItDoesNotHave(t *testing.T) {
	f := newFleet(t)
	f.drain(f.worker("stack", 1), f.request("a", "limits: [{rate: 5/day, scope: api}]"), 5, LimitFull)
	f.drain(f.worker("follower", 0), f.request("a", "limits: [5/day]"), 0, LimitFull)
}
