package credential

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/formattest"
)

// The sample is a stored value before it is encrypted.
func TestTheStateKeepsItsFormat(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0).UTC() }
	want := state{
		Token: token{
			Access: "access", Refresh: "refresh", RenewAt: at(1), ExpiresAt: at(2), LockNumber: 3,
			requestStyle: requestStyle{InBody: true, PlainBasic: true, JSON: true},
			propagation:  propagation{IssuedAt: at(4), PropagatedBy: at(5), AcceptedAt: at(6), RefusedAt: at(7), NextProbeAt: at(8), Routine: true, FlakyTokens: 15},
		},
		LockNumber: 9, LockedUntil: at(10), RefusedTokens: 11, DiscardsPaidAt: at(12),
		Failure: failure{Message: "no", Refused: true, Throttled: true, Early: true, Count: 13, Until: at(14), Fingerprint: "client"},
	}
	text, _ := json.Marshal(want)
	formattest.Written(t, "state-1.json", text)
	formattest.Pinned[state](t, "state-1.json")

	var got state
	err := json.Unmarshal(formattest.Sample(t, "state-1.json"), &got)
	if err != nil || got != want {
		t.Errorf("read as %+v, %v", got, err)
	}
}
