package fault

import (
	"fmt"
	"time"
)

// Invalid is a request that AWS would refuse however often it was sent: a bug
// in the program that made it.
type Invalid struct {
	At      time.Time
	Process string
	Op      string
	Err     error
}

func (i Invalid) String() string {
	return fmt.Sprintf("%s: %s: %s: %v", i.At.UTC().Format(time.RFC3339Nano), i.Process, i.Op, i.Err)
}
