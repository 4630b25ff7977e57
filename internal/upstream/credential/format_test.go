package credential

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/formattest"
)

// The sample is a note's text before it is encrypted.
func TestTheStateKeepsItsFormat(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0).UTC() }
	want := state{
		Token: token{
			Access: "access", Refresh: "refresh", Renew: at(1), Expires: at(2), Turn: 3,
			requestStyle: requestStyle{InBody: true, PlainBasic: true, JSON: true},
			lag:          lag{Issued: at(4), LagUntil: at(5), Worked: at(6), Refused: at(7), NextProbe: at(8), Routine: true, QuickLosses: 15},
		},
		Turn: 9, Locked: at(10), Strikes: 11, Discards: at(12),
		Failure: failure{Message: "no", Refused: true, Throttled: true, Early: true, Count: 13, Until: at(14), Client: "client"},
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
