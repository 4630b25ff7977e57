package admin

import (
	"testing"
	"time"
)

// The pump sends jobs to consumers that still believe in the pause, and lets the
// line sleep until its next turn. Parking them again must wake it.
func TestAResumeJustBeforeAColdPumpRunsIsNotLost(t *testing.T) {
	simulate(t, "limits: [2/hour]", func(d *deployment) {
		must(d.Pause(d.ctx, Scope{}))
		d.submit("", 4)
		d.wait(2 * time.Second)
		must(d.Resume(d.ctx, ResumeRequest{}))
		d.wait(time.Second)
		must(0, d.stack.Pump())
		d.wait(75 * time.Second)
		d.called(2)
	})
}
