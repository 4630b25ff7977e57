package engine

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/config"
)

// A Host says what waiting and storing cost where the engine runs. A job waits
// in the process if its turn is near, hidden in the queue if it is further off,
// and parked in the ledger beyond that.
type Host struct {
	// Sleep is the longest wait for a limit that a job spends in the process.
	Sleep time.Duration
	// Horizon is how far ahead turns are booked. It must exceed the time between
	// two runs of the pump.
	Horizon time.Duration
	// Recheck is the longest that the pump leaves a line alone.
	Recheck time.Duration
	// Poll is how soon a job asks again while other workers hold every lease.
	Poll time.Duration
	// Resident says that the process stays alive at no cost. Jobs then wait in
	// it for as long as calls keep ending, and are never hidden until a turn.
	Resident bool
	// MaxStored, if set, bounds a message or a reply's body in the ledger.
	MaxStored int
}

// InLambda is the host of the functions. A few seconds of sleep there cost about
// as much as another delivery, and the pump runs once a minute.
var InLambda = Host{
	Sleep: 5 * time.Second, Horizon: 2 * time.Minute, Recheck: 15 * time.Minute, Poll: 100 * time.Millisecond,
	MaxStored: 300 << 10, // an item is at most 400 KB, and holds headers and metadata too
}

// InProcess is the host of the command; see [Engine.Run].
var InProcess = Host{
	Sleep: 10 * time.Second, Horizon: 10 * time.Second, Recheck: 30 * time.Second, Poll: 20 * time.Millisecond,
	Resident: true,
}

const (
	// wrapUp is kept free at the end of an invocation, to record a call's outcome.
	wrapUp = 2 * time.Second
	// overhead is how much longer than an API's timeout the function's must be:
	// wrapUp, and time to wait for a turn and take the permit.
	overhead = 5 * time.Second
)

// CheckTimeout says if a function that runs for at most limit cannot hold api's calls.
func CheckTimeout(api *config.API, limit time.Duration) error {
	if limit == 0 || api.Timeout+overhead <= limit {
		return nil
	}
	return fmt.Errorf("%w: api %q has a timeout of %s, so the consumer needs at least %s and has %s: raise the stack's FunctionTimeout or lower the timeout",
		ErrTimeoutTooLong, api.Name, api.Timeout, api.Timeout+overhead, limit.Truncate(time.Second))
}
