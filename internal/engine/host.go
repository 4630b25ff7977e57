package engine

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/config"
)

// A Host says what waiting and storing cost where the engine runs.
type Host struct {
	// Sleep is how near a job's turn must be for it to wait in the process. If it
	// is then refused after all, the [Waiter] may let it stay longer.
	Sleep time.Duration
	// Horizon is how far ahead turns are booked. It must exceed the time between
	// two runs of the pump.
	Horizon time.Duration
	// Recheck is the longest that the pump leaves a line alone.
	Recheck time.Duration
	// Poll is how soon a job asks again while other workers hold every lease.
	Poll time.Duration
	// MaxStored, if set, bounds a message or a reply's body in the job store.
	MaxStored int
	// LocalStores says that the queues and the job store are this process's own,
	// and so cost next to nothing to read.
	LocalStores bool
	// OutlivesDeploys says that the process may still run long after a stack that
	// shares its gates has been given other limits.
	OutlivesDeploys bool

	newWaiter func(*Options, *Limits, *Lanes) Waiter
}

// InLambda is the host of the functions. A few seconds of sleep there cost about
// as much as another delivery, and the pump runs once a minute.
var InLambda = Host{
	Sleep:     5 * time.Second,
	Horizon:   2 * time.Minute,
	Recheck:   15 * time.Minute,
	Poll:      100 * time.Millisecond,
	MaxStored: 300 << 10, // an item is at most 400 KB, and holds headers and metadata too
	newWaiter: newLambdaWaiter,
}

// InProcess is the host of the command; see [Engine.Run].
var InProcess = Host{
	Sleep:           10 * time.Second,
	Horizon:         10 * time.Second,
	Recheck:         30 * time.Second,
	Poll:            20 * time.Millisecond,
	LocalStores:     true,
	OutlivesDeploys: true,
	newWaiter:       newResidentWaiter,
}

// overhead is how much longer than an API's timeout the function's must be: time
// to wait for a turn, to take the permit, and to record the call's outcome.
const overhead = 5 * time.Second

// CheckTimeout says if a function that runs for at most limit cannot hold api's calls.
func CheckTimeout(api *config.API, limit time.Duration) error {
	needed := api.Timeout + overhead
	if limit == 0 || needed <= limit {
		return nil
	}
	return fmt.Errorf("timeout too long: api %q has a timeout of %s, so the consumer needs at least %s and has %s: "+
		"raise the stack's FunctionTimeout or lower the timeout",
		api.Name, api.Timeout, needed, limit.Truncate(time.Second))
}
