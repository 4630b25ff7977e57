package control

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/testkit/formattest"
)

func TestAControlKeepsItsFormat(t *testing.T) {
	sample := string(formattest.Sample(t, "control-1.json"))
	pacific, _ := time.LoadLocation("America/Los_Angeles")
	want := Control{
		Format: 1, LimitsVersion: 1, Pauses: []Pause{{"images", 2}}, Throttles: 3, ReportedQuotas: []ReportedQuota{{Meter: 4, Ceiling: 5, Until: 6, Spent: 7}},
		Breaker:       Breaker{Failures: 5, SoleCaller: "job", Cause: "503", Until: 8, ProbeLease: "lease", RecoveredAt: 9},
		ExternalUsage: ExternalUsage{Until: 10, LastSuccess: 11, Yielded: 1},
		Terms: terms(t,
			gate.Limit{Amount: 60, Period: time.Minute, Reserve: 6},
			gate.Limit{Amount: 900, Period: time.Minute, Algorithm: gate.TokenBucket, Burst: 1000, Counts: "tokens", Match: "POST /chat"},
			gate.Limit{Amount: 5000, Period: 31 * 24 * time.Hour, Algorithm: gate.FixedWindow, Monthly: true, Zone: pacific}),
	}
	want.Terms.Concurrency = 3
	want.Terms.Margin = 250 * time.Millisecond
	// The caller of the last probe is still read past, and no longer written.
	if got := want.Encode(); got != strings.Replace(sample, `"l":"prober",`, "", 1) {
		t.Errorf("written as %s", got)
	}
	if got, err := Decode(sample); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
	streaks := Control{Waits: []waitStreak{{Endpoint: "images", Short: 2, Long: 3}}, Breaker: Breaker{LastLease: "job"}}
	formattest.Written(t, "control-1-streaks.json", []byte(streaks.Encode()))
	if _, err := Decode(`{"v":2}`); err == nil {
		t.Error("a later format was read")
	}
}

func TestAControlsOptionalFieldsKeepTheirFormat(t *testing.T) {
	sample := string(formattest.Sample(t, "control-1-optional.json"))
	want := Control{
		Format:  1,
		Terms:   terms(t, perMinute(60)),
		Tallies: terms(t, gate.Limit{Amount: 900, Period: time.Hour}),
		Edits: editState{
			Retired:     []retiredLimit{{Terms: terms(t, gate.Limit{Amount: 5000, Period: 24 * time.Hour}), Until: 1, Tally: true}},
			At:          2,
			SpentAtEdit: map[gate.MeterID]int64{3: 4},
			Overflows:   []overflow{{Meter: 5, Amount: 6, Until: 7}},
			Relaxed:     []relaxedLimit{{Meter: 8, Used: 9, At: 10, Until: 11, KeyLimits: terms(t, perMinute(12))}},
			Inherited:   map[gate.MeterID]int64{13: 14},
		},
	}
	if got := want.Encode(); got != sample {
		t.Errorf("written as %s", got)
	}
	if got, err := Decode(sample); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
}

func TestWhatRepliesTeachKeepsItsFormat(t *testing.T) {
	want := Control{
		Format: 1, Terms: Terms{Limits: []gate.Limit{}}, ForgottenAt: 1, RoutesBusyUntil: 2,
		Breaker:      Breaker{QuickProbes: 3, SlowProbes: 4, Worked: true, ExcusedBefore: 5, FailingKeys: []string{"a"}, FailingSince: 6, RetestAt: 7},
		ThrottleRuns: []ThrottleRun{{Endpoint: "images", Began: 8, LastAt: 9, Served: true, Jobs: 10}},
		Bucket:       Bucket{Left: 11, Until: 12, Since: 13, Lease: "lease", Probing: true, Unlimited: true},
	}
	formattest.Written(t, "control-1-replies.json", []byte(want.Encode()))
	if got, err := Decode(string(formattest.Sample(t, "control-1-replies.json"))); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
}

func TestALongRunOfThrottlesKeepsItsFormat(t *testing.T) {
	want := Control{
		Format: 1, Terms: Terms{Limits: []gate.Limit{}},
		ThrottleRuns: []ThrottleRun{{Began: 1, LastAt: 2, ServingsDue: 3}},
	}
	formattest.Written(t, "control-1-longrun.json", []byte(want.Encode()))
	if got, err := Decode(string(formattest.Sample(t, "control-1-longrun.json"))); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
}

func TestWhoGivesWayKeepsItsFormat(t *testing.T) {
	want := Control{
		Format: 1, Terms: Terms{Limits: []gate.Limit{}},
		Breaker:      Breaker{Round: 1},
		ThrottleRuns: []ThrottleRun{{Began: 2, LastAt: 3, UrgentSince: 3}},
	}
	formattest.Written(t, "control-1-giveway.json", []byte(want.Encode()))
	if got, err := Decode(string(formattest.Sample(t, "control-1-giveway.json"))); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
}

func TestAMemoKeepsItsFormat(t *testing.T) {
	sample := string(formattest.Sample(t, "memo-1.json"))
	want := Memo{
		Format: 1, Shared: terms(t, perMinute(600)), LimitsVersion: 2, OtherShared: terms(t, gate.Limit{Amount: 900, Period: time.Hour}),
		PerKey: terms(t, perMinute(30)), Untallied: &Untallied{Before: 1, KeyLimits: terms(t, perMinute(60))},
	}
	if got := want.Encode(); got != sample {
		t.Errorf("written as %s", got)
	}
	if got, err := DecodeMemo(sample); err != nil || !reflect.DeepEqual(*got, want) {
		t.Errorf("read as %+v, %v", got, err)
	}
	deployed := Memo{Deploy: Deploy{Digest: "new", Version: 1, SettlesAt: 2, Replaced: []string{"old"}}}
	formattest.Written(t, "memo-1-deploy.json", []byte(deployed.Encode()))
	if _, err := DecodeMemo(`{"v":2}`); err == nil {
		t.Error("a later format was read")
	}
}

func TestEveryStoredFieldIsPinned(t *testing.T) {
	formattest.Pinned[Control](t, "control-1.json", "control-1-optional.json", "control-1-streaks.json", "control-1-replies.json",
		"control-1-giveway.json", "control-1-longrun.json")
	formattest.Pinned[Memo](t, "memo-1.json", "memo-1-deploy.json")
	type withTerms struct {
		Terms storedTerms `json:"t"`
	}
	formattest.Pinned[withTerms](t, "control-1.json")
}
