package engine

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
)

func TestARotationSoonLooksAgainAtALimitThatHasJustFilled(t *testing.T) {
	since := gate.At(time.Date(2040, 1, 2, 0, 0, 0, 0, time.UTC))
	for _, c := range []struct {
		host            Host
		cause           permit.Cause
		now, ends, want time.Duration
	}{
		{InLambda, permit.LimitFull, 0, time.Hour, 2 * time.Second},
		{InLambda, permit.LimitFull, time.Second, time.Hour, 3 * time.Second},
		{InLambda, permit.LimitFull, 2 * time.Second, time.Hour, time.Hour},
		{InLambda, permit.LimitFull, 0, time.Second, time.Second},
		{InLambda, permit.Paused, time.Second, time.Hour, time.Hour},
		{InProcess, permit.LimitFull, 0, time.Hour, 3 * time.Second},
	} {
		refusal := &permit.Refusal{Cause: c.cause, Until: since.Add(c.ends)}
		got := c.host.nextLookAtRotation(&permit.Request{}, refusal, since, since.Add(c.now)).Sub(since)
		if got != c.want {
			t.Errorf("%+v: the next look is at %v", c, got)
		}
	}
}
